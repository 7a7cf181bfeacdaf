//! What templates ask of a node, and `highstate --sls`.

use saltern_api::{Request, Rollout, SomeStates};
use saltern_master::Renderer;
use saltern_model::Plan;
use saltern_pillar::{
    config,
    node::{Inputs, placeholder},
    offline,
};
use serde_json::json;

use crate::fixture::{Cluster, highstate, name};

const TREE: [(&str, &str); 3] = [
    ("states/top.sls", "base: {w1: [own]}"),
    ("states/own.sls", "{{ salt['cmd.run']('true') }}-{{ salt['file.file_exists']('/a') }}: test.nop"),
    ("states/other.sls", "other: test.nop"),
];

async fn rendered(cluster: &Cluster) -> String {
    cluster.ask::<Plan>(Request::Render(name("w1"))).await.unwrap().states.pop().unwrap().id
}

#[tokio::test]
async fn each_highstate_asks_anew_and_nothing_else_does() {
    let cluster = Cluster::new().await;
    let (machine, identity) = cluster.worker("w1", 21).await;
    cluster.write(&TREE);
    let _connection = machine.join(&cluster, &identity).await;
    let commands = || machine.heard().matches(r#"{"questions":[{"command""#).count();
    assert_eq!((commands(), &*rendered(&cluster).await), (1, "said1-True"));

    cluster.run_job(highstate("w1")).await;
    assert_eq!((commands(), &*rendered(&cluster).await), (2, "said3-True"));

    let quiet = || {
        Request::Rollout(Rollout {
            target: "w1".into(),
            preview: true,
            asks_nothing: true,
            ..Rollout::default()
        })
    };
    cluster.run_job(quiet()).await;
    cluster.write(&[("states/own.sls", "{{ salt['cmd.run']('false') }}: test.nop")]);
    assert!(json!(cluster.events(quiet()).await).to_string().contains("has not answered yet"));

    cluster.write(&TREE);
    let cluster = cluster.restart().await;
    assert_eq!((commands(), &*rendered(&cluster).await), (2, "said3-True"));
}

#[tokio::test]
async fn some_states_go_to_the_node_alone_and_are_not_kept() {
    let cluster = Cluster::new().await;
    let (machine, identity) = cluster.worker("w1", 21).await;
    cluster.write(&TREE);
    let _connection = machine.join(&cluster, &identity).await;
    let before = machine.heard().len();
    let asked = SomeStates { target: "w1".into(), sls: vec!["other".into()], ..SomeStates::default() };
    cluster.run_job(Request::SomeStates(asked)).await;
    let heard = machine.heard().split_off(before);
    assert!(heard.contains(r#""id":"other""#) && heard.contains(r#""mode":"once""#), "{heard}");
    assert!(
        ["questions", "kubelet runs", r#""keep""#, r#""apply""#].iter().all(|word| !heard.contains(word)),
        "{heard}"
    );
}

#[test]
fn a_question_is_no_problem_before_there_is_a_node_to_ask() {
    let text = "nodes: {w1: {roles: [master, worker]}}";
    let config = &config::parse("cluster.yaml", text).unwrap().config;
    let (inventory, name, facts) = (&offline::inventory(config), &name("w1"), &placeholder::facts());
    let (keys, manifest, blocked) =
        (&placeholder::keys(), &placeholder::manifest(config), &Default::default());
    let entry = &inventory.nodes[name];
    let problem = |own: &str| {
        let states = [("top.sls", TREE[0].1), ("own.sls", own)];
        let renderer = Renderer::new([states.into_iter().collect(), Default::default()], std::iter::empty());
        renderer.prepare(Inputs { config, inventory, keys, manifest, name, entry, facts, blocked }).problem()
    };
    assert_eq!(problem(TREE[1].1), None);
    assert!(problem("own: test.nap").unwrap().contains("test.nap"));
    let broken = "/a: {file.managed: [contents: '{{ \"{{\" }} absent }}', template: jinja]}";
    assert!(problem(broken).unwrap().contains("`absent` is undefined"));
    assert_eq!(problem("a: {gem.installed: [onlyif: which gem]}"), None);
}

#[tokio::test]
async fn another_answer_is_kept_and_makes_no_new_plan_of_an_equal_one() {
    let cluster = Cluster::new().await;
    let (machine, identity) = cluster.worker("w1", 21).await;
    cluster.write(&[TREE[0], ("states/own.sls", "{{ salt['cmd.run']('true')[:4] }}: test.nop")]);
    let _connection = machine.join(&cluster, &identity).await;
    let last_mode = || {
        let heard = machine.heard();
        let mode = &heard[heard.rfind(r#""mode":{"apply""#).unwrap()..];
        mode[..mode.find(']').unwrap()].to_owned()
    };
    cluster.run_job(highstate("w1")).await;
    let (first, asked) = (last_mode(), machine.heard().matches(r#"{"questions""#).count());
    cluster.run_job(highstate("w1")).await;
    assert_eq!(last_mode(), first);

    cluster.write(&[("states/own.sls", "{{ salt['cmd.run']('true') }}: test.nop")]);
    assert_eq!(rendered(&cluster).await, format!("said{}", asked + 1));
}
