//! What the targets for the state language share.

use saltern_model::Plan;
use saltern_states::{Compiler, Node, Pillar, Sources};
use serde_json::json;

/// Compiles the SLS `main`. Any error will do but a crash, and a plan must keep its promises.
pub fn compile(files: &[(&str, &str)]) {
    let beside =
        [("other.sls", "other: test.nop"), ("map.jinja", "{% set port = 80 %}"), ("data.yaml", "a: [1]")];
    let states = files.iter().copied().chain(beside).collect();
    let node =
        Node { id: "w1".into(), grains: json!({"id": "w1", "os_family": "Debian"}), ..Node::default() };
    let pillar = Pillar { data: json!({"site": {"ports": [80, 443], "name": "é"}}), ..Pillar::default() };
    match Compiler::new(Sources { states, ..Sources::default() }).apply(&node, &pillar, &["main".into()]) {
        Err(error) => assert!(!error.to_string().is_empty()),
        Ok(plan) => {
            for (position, state) in plan.states.iter().enumerate() {
                assert!(state.requisites.iter().all(|it| !it.kind.waits() || it.target < position));
            }
            serde_json::from_slice::<Plan>(&serde_json::to_vec(&plan).unwrap()).unwrap();
        }
    }
}
