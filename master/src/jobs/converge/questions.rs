//! Renders a node's plan again until the node has answered all that its templates ask.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use saltern_model::{
    NodeName, Plan, State,
    question::{Answer, Answers, Question},
};
use saltern_states::Inquiry;
use saltern_wire::protocol::Order;

use super::{Converger, Node, Source};
use crate::{
    error::{Result, fail},
    lock, render,
};

/// A command's answer takes a round of its own, since the next may depend on it.
const MAX_ROUNDS: usize = 200;
const MAX_BYTES: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// What the node is asked. Within one job, a question is put to it again only after a change.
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

    /// After a run that changed something. A state that a template gives only once, as while some file is
    /// missing, must not run again from the kept plan. What is new waits for a highstate, to be proved.
    pub(super) async fn ask_again(&self, node: Node<'_>, source: Source<'_>) -> Result<()> {
        let Some(former) = lock(&self.answers).remove(node.name) else { return Ok(()) };
        let revision = self.revision_for(node.name, source)?;
        let render = |inquiry| self.render_with(node.name, &revision, None, inquiry);
        let (now, mut kept) =
            (self.with_answers(node, Asking::Everything, render).await?.1.release()?, node.released()?);
        if !disable_outdated(&mut kept.plan, &now.plan) {
            lock(&self.answers).insert(node.name.clone(), former);
            return Ok(());
        }
        kept.answers = now.answers;
        let generation = node.ledger.publish(node.name, kept.draft()).await?;
        node.agent().await?.ask(&Order::Keep { plan: kept.plan, generation }).await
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

/// Makes each of the operator's states that `now` no longer has, or has otherwise, do nothing. It keeps its
/// place, since a state that runs on its changes would run always without it. Says whether there was any.
fn disable_outdated(kept: &mut Plan, now: &Plan) -> bool {
    let current: BTreeMap<_, _> = now.states.iter().map(|state| (state.key(), state)).collect();
    let is_current = |old: &State| {
        let is_same =
            |new: &&State| (&new.args, &new.content, &new.guards) == (&old.args, &old.content, &old.guards);
        old.origin.builtin || current.get(&old.key()).is_some_and(is_same)
    };
    let mut has_any = false;
    for state in kept.states.iter_mut().filter(|state| !is_current(state)) {
        let (id, origin, requisites) = (state.id.clone(), state.origin.clone(), state.requisites.clone());
        *state = State { id, origin, requisites, ..State::implied("test", "nop", &state.key()) };
        has_any = true;
    }
    has_any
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
