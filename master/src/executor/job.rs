//! One job: its steps, its events, and whoever follows them.

use std::{sync::Mutex, time::Instant};

use saltern_api::{JobKind, Requester, Summary};
use saltern_model::{Digest, NodeName};
use saltern_wire::job::{Event, Status, Step};
use tokio::sync::watch;

use super::history::{self, Results};
use crate::{error::Result, lock, store};

/// From this many events on, a running job keeps its reports packed.
const MANY_EVENTS: usize = 500;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Asker {
    Operator(String),
    /// A node, for itself.
    Node(NodeName),
    Master,
}

#[derive(Debug, Clone)]
pub struct Spec {
    pub kind: JobKind,
    pub title: String,
    pub asker: Asker,
    /// The machine that an unattended job is for: its name, and the digest of its key.
    pub machine: Option<(NodeName, Digest)>,
}

impl Spec {
    pub fn command(kind: JobKind, title: impl Into<String>, user: &str, is_preview: bool) -> Self {
        let (kind, test) = if is_preview { (JobKind::Preview, " --test") } else { (kind, "") };
        Self { kind, title: title.into() + test, asker: Asker::Operator(user.into()), machine: None }
    }

    pub fn unattended(kind: JobKind, title: impl Into<String>, machine: Option<(NodeName, Digest)>) -> Self {
        Self { kind, title: title.into(), asker: Asker::Master, machine }
    }
}

pub struct Job {
    pub id: u64,
    pub spec: Spec,
    began: Instant,
    summary: Mutex<Summary>,
    /// Every event so far, for whoever begins to follow.
    events: watch::Sender<Vec<Logged>>,
    results: Mutex<Results>,
    is_cancelled: watch::Sender<bool>,
}

#[derive(Clone)]
pub enum Logged {
    Plain(Box<Event>),
    /// Of its JSON.
    Packed(Box<[u8]>),
}

impl Logged {
    pub fn event(self) -> Event {
        match self {
            Self::Plain(event) => *event,
            Self::Packed(bytes) => {
                store::decode("event", &bytes).unwrap_or_else(|error| Event::Note(error.to_string()))
            }
        }
    }
}

impl From<Event> for Logged {
    fn from(event: Event) -> Self {
        Self::Plain(event.into())
    }
}

impl Job {
    pub(super) fn new(id: u64, spec: Spec) -> Self {
        let summary = Summary {
            id,
            kind: Some(spec.kind),
            title: spec.title.clone(),
            user: match &spec.asker {
                Asker::Operator(user) => user.clone(),
                Asker::Node(name) => name.to_string(),
                Asker::Master => "the master".into(),
            },
            requester: match spec.asker {
                Asker::Operator(_) => Requester::Operator,
                Asker::Node(_) => Requester::Node,
                Asker::Master => Requester::Master,
            },
            node: spec.machine.as_ref().map(|(name, _)| name.clone()),
            began_at: saltern_wire::now(),
            took_ms: 0,
            status: Status::Running,
            steps: Vec::new(),
            omitted_steps: 0,
            critical_path: Vec::new(),
        };
        Self {
            id,
            spec,
            began: Instant::now(),
            summary: Mutex::new(summary),
            events: watch::Sender::new(vec![Event::Began { job: id, cluster: None }.into()]),
            results: Mutex::default(),
            is_cancelled: watch::Sender::new(false),
        }
    }

    pub fn label(&self) -> String {
        format!("job {} ({}, by {})", self.id, self.spec.title, lock(&self.summary).user)
    }

    pub fn is_preview(&self) -> bool {
        self.spec.kind == JobKind::Preview
    }

    /// As it stands now.
    pub fn summary(&self) -> Summary {
        Summary { took_ms: self.elapsed_ms(), ..lock(&self.summary).clone() }
    }

    pub fn emit(&self, event: Event) {
        lock(&self.results).offer(&event);
        let logged = match event {
            Event::Report { .. } | Event::Output { .. } if self.events.borrow().len() >= MANY_EVENTS => {
                Logged::Packed(store::pack(&store::encode(&event)).as_slice().into())
            }
            // Only a live display shows these, and the node's report has them all.
            Event::State { .. } if self.events.borrow().len() >= MANY_EVENTS * 10 => return,
            event => event.into(),
        };
        self.events.send_modify(|events| events.push(logged));
    }

    pub fn note(&self, text: impl Into<String>) {
        self.emit(Event::Note(text.into()));
    }

    pub fn follow(&self) -> Follower {
        Follower { events: self.events.subscribe(), seen: 0 }
    }

    /// Waits for its end, and says whether it succeeded.
    pub async fn succeeds(&self) -> bool {
        let mut events = self.follow();
        while let Some(event) = events.next().await {
            if let Event::Ended { succeeded } = event {
                return succeeded;
            }
        }
        false
    }

    /// No more steps start, and those under way stop at a safe point.
    pub fn cancel(&self, why: impl Into<String>) {
        if !self.is_cancelled.send_replace(true) {
            self.note(why);
        }
    }

    pub fn is_cancelled(&self) -> bool {
        *self.is_cancelled.borrow()
    }

    pub async fn cancelled(&self) {
        // The sender is this job's own, so it cannot have gone.
        let _ = self.is_cancelled.subscribe().wait_for(|is_cancelled| *is_cancelled).await;
    }

    pub(super) fn add_step(&self, step: Step) -> usize {
        let mut summary = lock(&self.summary);
        summary.steps.push(Step { began_ms: self.elapsed_ms(), ..step });
        summary.steps.len() - 1
    }

    pub(super) fn set_step(&self, index: usize, status: Status, detail: String, round: Option<u32>) {
        let now = self.elapsed_ms();
        let mut summary = lock(&self.summary);
        let step = &mut summary.steps[index];
        if (step.status, &step.detail) == (status, &detail) {
            return;
        }
        if step.status == Status::Queued {
            step.began_ms = now;
        }
        (step.status, step.detail, step.took_ms, step.round) = (status, detail, now - step.began_ms, round);
        self.emit(Event::Step { index, step: step.clone() });
    }

    pub(super) fn extend_critical_path(&self, steps: impl IntoIterator<Item = usize>) {
        lock(&self.summary).critical_path.extend(steps);
    }

    /// What the history keeps of it: its summary, and its results encoded.
    pub(super) fn conclude(&self, result: Result<()>) -> (Summary, Vec<u8>) {
        if let Err(error) = result {
            let index = self.add_step(Step::new(self.spec.title.clone()));
            self.set_step(index, Status::Failed, error.to_string(), None);
        }
        let mut summary = self.summary();
        summary.status = match summary.steps.iter().all(|step| step.status.is_success()) {
            true => Status::Done,
            false if self.is_cancelled() => Status::Cancelled,
            false => Status::Failed,
        };
        (history::abridge(summary), store::encode(&std::mem::take(&mut *lock(&self.results)).finish()))
    }

    fn elapsed_ms(&self) -> u64 {
        self.began.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
    }
}

pub struct Follower {
    events: watch::Receiver<Vec<Logged>>,
    seen: usize,
}

impl Follower {
    /// For a job that has ended.
    pub(super) fn replaying(events: impl Iterator<Item = Event>) -> Self {
        Self { events: watch::channel(events.map(Logged::from).collect()).1, seen: 0 }
    }

    /// `None` after [`Event::Ended`].
    pub async fn next(&mut self) -> Option<Event> {
        self.next_as_kept().await.map(Logged::event)
    }

    pub async fn next_as_kept(&mut self) -> Option<Logged> {
        let seen = self.seen;
        let has_more = |events: &Vec<Logged>| {
            events.len() > seen
                || matches!(events.last(), Some(Logged::Plain(last)) if matches!(**last, Event::Ended { .. }))
        };
        let event = self.events.wait_for(has_more).await.ok()?.get(seen).cloned()?;
        self.seen += 1;
        Some(event)
    }
}
