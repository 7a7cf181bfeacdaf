//! A highstate sends the plan that its inputs give now, whatever the master remembers.

use saltern_model::Probes;
use saltern_wire::{
    frame,
    protocol::{Order, Reply},
    quic,
};

use crate::fixture::{Cluster, Machine, highstate};

#[tokio::test]
async fn a_plan_follows_each_of_its_inputs_there_and_back() {
    let cluster = Cluster::new().await;
    let (mut machine, identity) = cluster.worker("w1", 21).await;
    let state = |word| {
        format!(
            "{word}-{{{{ pillar.word }}}}-{{{{ grains.num_cpus }}}}-\
             {{{{ salt['mine.get']('*', 'grains.items') | length }}}}: test.nop"
        )
    };
    cluster.write(&[("states/top.sls", "base: {w1: [own]}"), ("states/own.sls", &state("a"))]);
    cluster.write(&[("pillar/top.sls", "base: {w1: [own]}"), ("pillar/own.sls", "word: b")]);
    let _connection = machine.join(&cluster, &identity).await;
    let sends = async |machine: &Machine, id: &str| {
        for _ in 0..2 {
            let before = machine.heard().len();
            cluster.run_job(highstate("w1")).await;
            assert!(machine.heard()[before..].contains(&format!(r#""id":"{id}""#)), "{id}");
        }
    };
    sends(&machine, "a-b-0-2").await;
    cluster.write(&[("states/own.sls", &state("c"))]);
    sends(&machine, "c-b-0-2").await;
    cluster.write(&[("pillar/own.sls", "word: d")]);
    sends(&machine, "c-d-0-2").await;
    cluster.worker("w2", 22).await;
    sends(&machine, "c-d-0-3").await;
    machine.facts.cpus = 4;
    let _connection = machine.join(&cluster, &identity).await;
    sends(&machine, "c-d-4-3").await;
    cluster.write(&[("states/own.sls", &state("a")), ("pillar/own.sls", "word: b")]);
    sends(&machine, "a-b-4-3").await;
}

#[tokio::test]
async fn an_unchanged_plan_is_first_asked_for_by_its_digest() {
    let cluster = Cluster::new().await;
    let (machine, identity) = cluster.worker("w1", 21).await;
    let _connection = machine.join(&cluster, &identity).await;
    let orders = async || {
        let before = machine.heard().len();
        cluster.run_job(highstate("w1")).await;
        let heard = &machine.heard()[before..];
        [r#"{"run_kept""#, r#"{"run""#].map(|order| heard.matches(order).count())
    };
    cluster.write(&[("states/top.sls", "base: {w1: [own]}"), ("states/own.sls", "a: test.nop")]);
    assert_eq!(orders().await, [0, 1]);
    // This agent keeps nothing, and says so.
    assert_eq!(orders().await, [1, 1]);
}

#[tokio::test]
async fn a_highstate_follows_an_agent_that_restarts_without_a_goodbye() {
    let cluster = Cluster::new().await;
    let (machine, identity) = cluster.worker("w1", 21).await;
    let joined = machine.join(&cluster, &identity).await;
    let mute = machine.connect(&cluster, &identity).await;
    let _peers = quic::open(&mute, &machine.hello()).await.unwrap();
    // It says that it has no plan, so it is first sent one to keep.
    let (mut kept, _order) = mute.accept_bi().await.unwrap();
    frame::write(&mut kept, &Reply::Ok(())).await.unwrap();
    joined.closed().await;
    let restart = async {
        let unanswered = mute.accept_bi().await.unwrap();
        (unanswered, machine.attend(&cluster, &identity).await)
    };
    tokio::join!(cluster.run_job(highstate("w1")), restart);
}

#[tokio::test]
async fn a_run_that_begins_again_says_that_its_report_is_incomplete() {
    let cluster = Cluster::new().await;
    let (machine, identity) = cluster.worker("w1", 21).await;
    let joined = machine.join(&cluster, &identity).await;
    for id in ["a new plan", "a new plan", "another"] {
        cluster.write(&[
            ("states/top.sls", "base: {w1: [own]}"),
            ("states/own.sls", &format!("{id}: test.nop")),
        ]);
        let dying = machine.connect(&cluster, &identity).await;
        let _peers = quic::open(&dying, &machine.hello()).await.unwrap();
        let (mut kept, _order) = dying.accept_bi().await.unwrap();
        frame::write(&mut kept, &Reply::Ok(())).await.unwrap();
        joined.closed().await;
        let restart = async {
            loop {
                let (mut send, mut receive) = dying.accept_bi().await.unwrap();
                let order = frame::read_body(&mut receive, frame::LIMIT).await.unwrap();
                match Order::decode(&order).unwrap() {
                    Order::Facts => frame::write(&mut send, &Reply::Ok(&machine.facts)).await.unwrap(),
                    Order::Probe => frame::write(&mut send, &Reply::Ok(Probes::new())).await.unwrap(),
                    _ => return (send, machine.attend(&cluster, &identity).await),
                }
            }
        };
        let (events, _) = tokio::join!(cluster.events(highstate("w1")), restart);
        let events = serde_json::to_string(&events).unwrap();
        assert!(events.contains("w1's agent reconnected, so its run begins again"), "{id}: {events}");
    }
}
