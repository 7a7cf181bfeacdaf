//! Templates that ask the node.

use std::sync::Arc;

use saltern_model::question::{Answers, Question};
use saltern_states::Inquiry;

use super::*;

fn answering(answers: &Answers) -> (Node, Arc<Inquiry>) {
    let answers = answers.clone();
    let inquiry = Arc::new(Inquiry::new(move |question| answers.0.get(question).cloned()));
    (Node { inquiry: Some(inquiry.clone()), on_master: true, ..node() }, inquiry)
}

#[test]
fn a_command_is_asked_for_only_once_all_before_it_is_known() {
    let main = "{% for name in 'abc' %}{{ name }}{{ salt['user.info'](name).uid | default(0) }}: test.nop\n{% endfor %}\
        {% if not salt['file.file_exists']('/done') %}{{ salt['cmd.run']('harm') }}: test.nop\n{% endif %}\
        {{ salt['cmd.run']('first') }}: test.nop";
    let (compiler, mut answers, mut rounds) =
        (compiler(&[("main.sls", main)], &[]), Answers::default(), Vec::new());
    let plan = loop {
        let (node, inquiry) = answering(&answers);
        match apply(&compiler, &node) {
            Ok(plan) => break plan,
            Err(error) => assert!(!inquiry.open().is_empty(), "{error}"),
        }
        rounds.push(inquiry.open().len());
        answers.0.extend(inquiry.open().into_iter().map(|question| {
            let answer = match &question {
                Question::Command(command) => json!({"stdout": command.text}),
                Question::User(_) => json!({"uid": 7}),
                _ => json!("file"),
            };
            (question, Ok(answer))
        }));
    };
    assert_eq!(rounds, [4, 1]);
    assert_eq!(Vec::from_iter(plan.states.iter().map(|state| &state.id)), ["a7", "b7", "c7", "first"]);
}

#[test]
fn nothing_that_chooses_for_a_node_or_the_cluster_can_ask_it() {
    const ASKS: &str = "{% do salt['file.file_exists']('/a') %}";
    let top = format!("{ASKS}{}", FOR_ALL.1);
    let cases: [(Files, Files); 4] = [
        (&[("top.sls", &top), ("main.sls", "")], &[]),
        (&[], &[("top.sls", &top), ("main.sls", "")]),
        (&[], &[FOR_ALL, ("main.sls", ASKS)]),
        (&[("top.sls", "cluster: [main]"), ("main.sls", ASKS)], &[]),
    ];
    for (states, pillar) in cases {
        let (compiler, (node, inquiry)) = (compiler(states, pillar), answering(&Answers::default()));
        let compiled = compiler
            .pillar(&node)
            .and_then(|it| compiler.highstate(&node, &it).and(compiler.cluster(&node, &it)));
        assert_says(
            &compiled.unwrap_err().to_string(),
            &["`file.file_exists` asks the node", "use grains or labels"],
        );
        assert_eq!(inquiry.open(), []);
    }
}

#[test]
fn chance_is_the_same_for_a_node_each_time() {
    let compiler = compiler(&[("main.sls", "a{{ range(100000) | random }}: test.nop")], &[]);
    let drawn = |id: &str| apply(&compiler, &Node { id: id.into(), ..node() }).unwrap().states.remove(0).id;
    assert_eq!(drawn("w1"), drawn("w1"));
    assert_ne!(drawn("w1"), drawn("w2"));
}

#[test]
fn strangers_see_no_state_that_may_be_named_after_what_was_read() {
    let main = "{% set word = salt['file.read']('/key') | upper %}\
        {{ word }}: test.nop\nnamed: {file.symlink: [name: '/{{ word }}', target: '{{ word }}']}\n\
        guarded: {test.nop: [unless: 'grep {{ word }} /a']}\nplain: test.nop";
    let (node, _) = answering(&vec![(Question::Read("/key".into()), Ok(json!("hush")))].into());
    let plan = apply(&compiler(&[("main.sls", main)], &[]), &node).unwrap();
    assert_eq!(plan.states[0].id, "HUSH");
    let shown = plan.for_strangers();
    assert!(!json!(shown).to_string().contains("HUSH"), "{shown:#?}");
    assert_eq!([&shown.states[1].id, &shown.states[3].id], ["the state at main.sls:2", "plain"]);

    let unasked =
        apply(&compiler(&[("main.sls", "a{{ 1 }}: test.nop")], &[]), &answering(&Answers::default()).0);
    assert_eq!(unasked.unwrap().for_strangers().states[0].id, "a1");
}
