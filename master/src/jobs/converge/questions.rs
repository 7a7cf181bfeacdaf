//! Renders a node's plan again until the node has answered all that its templates ask.

use std::{sync::Arc, time::Duration};

use saltern_model::{
    NodeName, Plan,
    question::{Answer, Answers, Question},
};
use saltern_states::Inquiry;
use saltern_wire::protocol::Order;

use super::{Converger, Node};
use crate::{
    error::{Result, fail},
    lock, render,
};

/// A command's answer takes a round of its own, since the next may depend on it.
const MAX_ROUNDS: usize = 200;
const MAX_BYTES: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// What the node is asked. Within one job, no question is put to it twice.
#[derive(Clone, Copy, PartialEq)]
pub enum Asking {
    Everything,
    /// What its released plan has no answer to.
    WhatIsNew,
    Nothing,
}

impl Converger<'_> {
    /// Calls `render`, and again with more answers for as long as it lacks some.
    pub async fn with_answers<T, F: Future<Output = Result<T>>>(
        &self,
        node: Node<'_>,
        asking: Asking,
        render: impl Fn(Arc<Inquiry>) -> F,
    ) -> Result<T> {
        let asking = if self.asks_nothing { Asking::Nothing } else { asking };
        for _ in 0..MAX_ROUNDS {
            let inquiry = self.inquiry(node.name, asking);
            let rendered = render(inquiry.clone()).await;
            let open = inquiry.open();
            if open.is_empty() || asking == Asking::Nothing {
                return rendered;
            }
            let mut answers = Answers::clone(&self.answers_of(node.name));
            answers.0.extend(Box::pin(ask(node, open)).await?);
            if crate::store::encode(&answers).len() > MAX_BYTES {
                fail!(
                    "{}'s answers to its templates come to over {} MiB: have them ask for less",
                    node.name,
                    MAX_BYTES >> 20
                );
            }
            lock(&self.answers).insert(node.name.clone(), answers.into());
        }
        fail!(
            "the templates of {} still ask after {MAX_ROUNDS} rounds: join their commands into fewer",
            node.name
        )
    }

    fn answers_of(&self, name: &NodeName) -> Arc<Answers> {
        lock(&self.answers).get(name).cloned().unwrap_or_default()
    }

    pub(super) fn inquiry(&self, name: &NodeName, asking: Asking) -> Arc<Inquiry> {
        let (given, kept) = (self.answers_of(name), render::kept_answers(&self.services.ledger, name));
        let answer = move |question: &Question| {
            given
                .0
                .get(question)
                .cloned()
                .or_else(|| (asking != Asking::Everything).then(|| kept(question))?)
        };
        Arc::new(Inquiry::new(answer))
    }
}

async fn ask(node: Node<'_>, questions: Vec<Question>) -> Result<Vec<(Question, Answer)>> {
    let seconds =
        |question: &Question| if let Question::Command(it) = question { it.timeout_seconds() } else { 0 };
    let patience = PATIENCE + Duration::from_secs(questions.iter().map(seconds).sum());
    let (agent, order) = (node.agent().await?, Order::Questions(questions.clone()));
    let answers: Vec<Answer> = node.step.unless_cancelled(agent.ask_within(&order, patience)).await?;
    if answers.len() != questions.len() {
        fail!("{} gave {} answers to {} questions", node.name, answers.len(), questions.len());
    }
    Ok(questions.into_iter().zip(answers).collect())
}

/// For a plan that was made from supposed answers, of which only the built-in states can be trusted.
pub fn keep_built_in(plan: &mut Plan) {
    let places: Vec<_> = (0..plan.states.len()).filter(|at| plan.states[*at].origin.builtin).collect();
    plan.states.retain(|state| state.origin.builtin);
    for state in &mut plan.states {
        state
            .requisites
            .retain_mut(|it| places.binary_search(&it.target).map(|place| it.target = place).is_ok());
    }
}
