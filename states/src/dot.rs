use saltern_model::{Plan, Redactor, plan::RequisiteKind};

/// A plan's graph for Graphviz, with secrets masked. Arrows point from a state to those that follow it.
pub fn dot(plan: &Plan) -> String {
    let redactor = Redactor::new(&plan.secrets);
    let mut graph = String::from("digraph plan {\n  rankdir=LR;\n  node [shape=box];\n");
    for (index, state) in plan.states.iter().enumerate() {
        let mut label = format!("{}\n{}.{}", state.id, state.module, state.function);
        if state.name != state.id {
            label = format!("{label} {}", state.name);
        }
        redactor.text(&mut label);
        let label = label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        graph += &format!("  s{index} [label=\"{label}\"];\n");
    }
    for (index, state) in plan.states.iter().enumerate() {
        for requisite in &state.requisites {
            let look = match requisite.kind {
                RequisiteKind::Require => "",
                RequisiteKind::After => " [style=dotted]",
                RequisiteKind::RequireAny => " [label=require_any]",
                RequisiteKind::Watch => " [label=watch]",
                RequisiteKind::WatchAny => " [label=watch_any]",
                RequisiteKind::Onchanges | RequisiteKind::OnchangesAny => " [label=onchanges]",
                RequisiteKind::Onfail => " [label=onfail]",
                RequisiteKind::OnfailAll => " [label=onfail_all]",
                RequisiteKind::Prereq => " [label=prereq, style=dashed, constraint=false]",
                RequisiteKind::Listen => " [label=listen, style=dashed]",
            };
            graph += &format!("  s{} -> s{index}{look};\n", requisite.target);
        }
    }
    graph + "}\n"
}
