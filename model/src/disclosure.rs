//! What of a plan or a report may go into a support archive, which leaves the operator's hands.
//! Much that is secret is never marked as such, so whole kinds of values are left out.

use serde_json::{Value, json};

use crate::{
    MASK, Plan, Report, Secret,
    plan::{Content, Guards},
};

/// Arguments that are handed to a program. They are masked wherever they are quoted.
const INPUTS: [&str; 4] = ["env", "env_vars", "stdin", "password"];
/// Arguments that hold a part of a file, a script's arguments, a chart's values or a server's login.
const TEXTS: [&str; 19] = [
    "sections",
    "data",
    "multivar",
    "index_url",
    "extra_index_url",
    "proxy",
    "args",
    "text",
    "content",
    "contents",
    "repl",
    "not_found_content",
    "value",
    "key_values",
    "context",
    "defaults",
    "opts",
    "values",
    "set",
];
/// The fields of a Kubernetes object that do the same, at any depth.
const OBJECT_FIELDS: [&str; 6] = ["env", "args", "command", "data", "binaryData", "stringData"];
/// A shorter value, such as `1` or `true`, is in too much other text to be masked there.
const SHORTEST_QUOTED: usize = 6;

impl Plan {
    /// The plan's secrets, and the inputs of its commands: what to mask in logs and other text.
    pub fn private_values(&self) -> Vec<Secret> {
        let mut values = self.secrets.clone();
        let inputs =
            self.states.iter().flat_map(|state| INPUTS.iter().filter_map(|name| state.args.get(*name)));
        for input in inputs {
            for_each_leaf(&mut input.clone(), &mut |leaf| {
                let text = leaf.as_str().map_or_else(|| leaf.to_string(), str::to_owned);
                values.extend((text.len() >= SHORTEST_QUOTED).then(|| Secret::new(text)));
            });
        }
        values
    }

    /// As [`Plan::masked`], and without the operator's files, the inputs of commands and the data of objects.
    pub fn for_strangers(mut self) -> Self {
        self.secrets = self.private_values();
        for state in self.states.iter_mut().chain(&mut self.excluded) {
            let is_operators = !state.origin.builtin;
            if is_operators && !matches!(state.content, Content::Missing(_)) {
                state.content = Content::None;
            }
            if state.origin.is_private {
                (state.id, state.name, state.content) = (state.label(), MASK.into(), Content::None);
                let Guards { unless, onlyif, creates, check_cmd } = &mut state.guards;
                [unless, onlyif, creates, check_cmd].into_iter().flatten().for_each(|it| *it = MASK.into());
                state.args.values_mut().for_each(|value| *value = MASK.into());
            }
            for (name, value) in &mut state.args {
                if INPUTS.contains(&name.as_str()) || is_operators && TEXTS.contains(&name.as_str()) {
                    mask(value);
                }
            }
            for object in state.args.get_mut("objects").and_then(Value::as_array_mut).into_iter().flatten() {
                if object["kind"] == "Secret" {
                    *object = json!({"kind": "Secret", "name": object["metadata"]["name"]});
                } else if is_operators {
                    mask_object_fields(object);
                }
            }
        }
        self.masked()
    }
}

impl Report {
    /// Without the output and the diffs of the operator's states. They may quote what no plan has any more.
    pub fn for_strangers(mut self) -> Self {
        for (at, result) in
            self.results.iter_mut().enumerate().filter(|(_, it)| !it.sls.starts_with("saltern."))
        {
            if result.is_private {
                result.key = format!("{at}: {}", result.id);
                (result.name, result.comment) = (MASK.into(), MASK.into());
                result.restart.iter_mut().for_each(|restart| restart.unit = MASK.into());
                // A package or a path may be a key.
                result.changes =
                    result.changes.keys().take(1).map(|_| ("changed".into(), MASK.into())).collect();
            }
            result
                .changes
                .iter_mut()
                .filter(|(name, _)| *name != "retcode")
                .for_each(|(_, value)| mask(value));
        }
        self
    }
}

fn mask_object_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_object_fields),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
            if OBJECT_FIELDS.contains(&name.as_str()) { mask(field) } else { mask_object_fields(field) }
        }),
        _ => {}
    }
}

/// Keys stay, since they tell what was set.
fn mask(value: &mut Value) {
    for_each_leaf(value, &mut |leaf| *leaf = MASK.into());
}

fn for_each_leaf(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_leaf(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| for_each_leaf(field, visit)),
        Value::Null => {}
        leaf => visit(leaf),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Outcome, Redactor, State, StateResult};

    fn state(name: &str, args: Value) -> State {
        State { args: args.as_object().unwrap().clone(), ..State::implied("cmd", "run", name) }
    }

    #[test]
    fn unmarked_values_are_left_out_of_a_plan_and_masked_where_they_are_quoted() {
        let pod = json!({"kind": "Pod", "spec": {"containers": [{"env": [{"name": "A", "value": "hush"}]}]}});
        let states = vec![
            state(
                "login",
                json!({"env": [{"TOKEN": "hush-hush"}, {"PIN": 4711}], "stdin": "hush", "cwd": "/srv"}),
            ),
            state("echo hush-hush", json!({"text": ["hush"], "key_values": {"a": "hush"}})),
            state("objects", json!({"objects": [pod, {"kind": "ConfigMap", "data": {"a": "hush"}}]})),
        ];
        let plan = Plan { states, ..Plan::default() };
        let mut log = "4711 lines, with hush-hush".to_owned();
        Redactor::new(&plan.private_values()).text(&mut log);
        assert_eq!(log, "4711 lines, with <secret>");

        let shown = json!(plan.for_strangers()).to_string();
        assert!(!shown.contains("hush") && !shown.contains("4711"), "{shown}");
        assert!(shown.contains("TOKEN") && shown.contains("/srv"), "{shown}");
    }

    #[test]
    fn a_report_keeps_only_the_changes_of_built_in_states() {
        let changes = json!({"stdout": "said", "retcode": 3}).as_object().unwrap().clone();
        let result =
            StateResult::of(&State::default(), Outcome::Done, changes, String::new(), Default::default());
        let results =
            ["site", "saltern.kubelet"].map(|sls| StateResult { sls: sls.into(), ..result.clone() });
        let shown = Report { results: results.into() }.for_strangers().results;
        assert_eq!(json!(shown[0].changes), json!({"stdout": MASK, "retcode": 3}));
        assert_eq!(shown[1].changes, result.changes);
    }
}
