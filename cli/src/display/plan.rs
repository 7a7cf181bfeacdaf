//! A plan, for a reviewer.

use console::style;
use saltern_model::{
    Plan, State,
    plan::{Body, Content, RequisiteKind},
};
use serde_json::{Value, json};

use crate::output::say;

pub fn show(plan: &Plan) {
    for state in &plan.states {
        say(format_args!(
            "{}  {}",
            style(&state.id).bold(),
            style(format_args!("# {}", state.origin.file)).dim()
        ));
        let name = if state.name == state.id { String::new() } else { format!(" {}", state.name) };
        say(format_args!("  {}.{}{name}", state.module, state.function));
        show_fields(state);
        for requisite in state.requisites.iter().filter(|requisite| requisite.kind != RequisiteKind::After) {
            say(format_args!("  {}: {}", plain(&json!(requisite.kind)), plan.states[requisite.target].id));
        }
        match &state.content {
            Content::None => {}
            Content::File(body) => show_body(body),
            Content::Tree(files) => files.iter().for_each(|(path, body)| {
                say(format_args!("  {path}:"));
                show_body(body);
            }),
            Content::Missing(reason) => say(format_args!("  will fail: {reason}")),
        }
        say("");
    }
}

fn show_fields(state: &State) {
    let guards = json!(state.guards);
    let guards = guards.as_object().into_iter().flatten().filter(|(_, commands)| **commands != json!([]));
    for (name, value) in state.args.iter().chain(guards) {
        if let Some(objects) = value.as_array().filter(|_| name == "objects") {
            objects.iter().for_each(|object| {
                show_body(&Body(format!("---\n{}", saltern_states::to_yaml(object)).into()))
            });
            continue;
        }
        // A blob is told by its digest; its sizes say nothing to a reader.
        let value = value.get("digest").filter(|_| name == "blob").unwrap_or(value);
        say(format_args!("  {name}: {}", plain(value)));
    }
}

fn show_body(Body(bytes): &Body) {
    match std::str::from_utf8(bytes) {
        Ok(text) => text.lines().for_each(|line| say(format!("  | {line}").trim_end())),
        Err(_) => say(format_args!("  | ({} bytes that are not text)", bytes.len())),
    }
}

fn plain(value: &Value) -> String {
    value.as_str().filter(|text| !text.contains('\n')).map_or_else(|| value.to_string(), str::to_owned)
}
