//! The compiler as its callers see it. The cases recorded from Salt are in `cli/tests`.

mod errors;
mod pillar;
mod plans;
mod properties;
mod questions;
mod templates;

use saltern_model::{Plan, State, plan::Content};
use saltern_states::{Compiler, Error, Node, Sources, Tree};
use serde_json::json;

type Files<'a> = &'a [(&'a str, &'a str)];

const FOR_ALL: (&str, &str) = ("top.sls", "base:\n  '*': [main]\n");

fn compiler(states: Files, pillar: Files) -> Compiler {
    let tree = |files: Files| files.iter().copied().collect::<Tree>();
    Compiler::new(Sources { builtin: false, states: tree(states), pillar: tree(pillar) })
}

fn node() -> Node {
    Node { id: "w1".into(), grains: json!({"id": "w1", "os_family": "Debian"}), ..Node::default() }
}

/// Applies the SLS `main`.
fn apply(compiler: &Compiler, node: &Node) -> Result<Plan, Error> {
    compiler.apply(node, &compiler.pillar(node)?, &["main".into()])
}

fn plan(states: Files) -> Plan {
    apply(&compiler(states, &[]), &node()).unwrap_or_else(|error| panic!("{error}"))
}

fn error(states: Files) -> String {
    apply(&compiler(states, &[]), &node()).unwrap_err().to_string()
}

fn text(state: &State) -> &str {
    match &state.content {
        Content::File(body) => str::from_utf8(&body.0).unwrap(),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "wanted {parts:?} in: {message}");
}
