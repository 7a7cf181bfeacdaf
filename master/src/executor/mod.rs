//! Jobs: work that belongs to the master, not to the terminal that asked for it, and its history.

mod graph;
mod history;
pub mod locks;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Instant,
};

pub use graph::{Graph, Halt, Step};
use history::{JOBS as HISTORY, Results};
use saltern_api::Summary;
use saltern_wire::job::{Event, Status};
use tokio::sync::watch;

use crate::{
    Master,
    audit::Requester,
    error::{Result, refuse},
    lock,
    server::metrics::Tally,
    store::{self, Store, Write},
};

/// From this many events on, a running job keeps its reports packed.
const MANY_EVENTS: usize = 500;

pub struct Job {
    began: Instant,
    summary: Mutex<Summary>,
    /// Every event so far, for whoever begins to follow.
    events: watch::Sender<Vec<Logged>>,
    results: Mutex<Results>,
}

#[derive(Clone)]
enum Logged {
    Plain(Box<Event>),
    Packed(Box<[u8]>),
}

impl From<Event> for Logged {
    fn from(event: Event) -> Self {
        Self::Plain(event.into())
    }
}

pub struct Jobs {
    store: Arc<dyn Store>,
    running: Mutex<Running>,
    pub tally: Tally,
}

struct Running {
    last_id: u64,
    jobs: BTreeMap<u64, Arc<Job>>,
}

impl Jobs {
    /// `interrupted` is told of each job that was running when the master last stopped.
    pub fn load(store: Arc<dyn Store>, interrupted: impl Fn(&Summary)) -> Result<Self> {
        let mut last_id = 0;
        for mut summary in store.read_all::<Summary>("job/")? {
            last_id = summary.id;
            if !summary.status.is_over() {
                summary.status = Status::Interrupted;
                store.commit(&[Write::put(summary_key(summary.id), &summary)])?;
                interrupted(&summary);
            }
        }
        Ok(Self {
            store,
            running: Mutex::new(Running { last_id, jobs: BTreeMap::new() }),
            tally: Tally::default(),
        })
    }

    /// Oldest first, with the running ones as they stand now.
    pub fn list(&self) -> Result<Vec<Summary>> {
        let stored = self.store.read_all::<Summary>("job/")?.into_iter().map(|summary| (summary.id, summary));
        let mut all: BTreeMap<_, _> = stored.collect();
        all.extend(lock(&self.running).jobs.iter().map(|(id, job)| (*id, lock(&job.summary).clone())));
        Ok(all.into_values().collect())
    }

    /// A job's events from its start: live if it runs, and otherwise those that history keeps.
    pub fn follow(&self, id: u64) -> Result<Follower> {
        if let Some(job) = lock(&self.running).jobs.get(&id) {
            return Ok(job.follow());
        }
        let Some(summary) = self.store.read::<Summary>(&summary_key(id))? else {
            refuse!("there is no job {id}: `saltern jobs` lists the last {HISTORY}");
        };
        let steps = summary.steps.into_iter().enumerate().map(|(index, step)| Event::Step { index, step });
        let mut events: Vec<_> = [Event::Began { job: id }].into_iter().chain(steps).collect();
        events.extend(self.store.read::<Vec<Event>>(&results_key(id))?.unwrap_or_default());
        events.push(Event::Ended { succeeded: summary.status == Status::Done });
        Ok(Follower { events: watch::channel(events.into_iter().map(Logged::from).collect()).1, seen: 0 })
    }
}

impl Master {
    /// Starts a job, which runs to its end whether or not anyone follows it.
    pub fn start_job<F>(
        self: &Arc<Self>,
        title: String,
        user: &str,
        work: impl FnOnce(Arc<Self>, Arc<Job>) -> F,
    ) -> Result<Arc<Job>>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.start_locked(&mut lock(&self.jobs.running), title, user, work)
    }

    /// As [`Master::start_job`], unless a job with this title is running: then that is the one.
    pub fn ensure_job<F>(
        self: &Arc<Self>,
        title: String,
        user: &str,
        work: impl FnOnce(Arc<Self>, Arc<Job>) -> F,
    ) -> Result<Arc<Job>>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let mut running = lock(&self.jobs.running);
        match running.jobs.values().find(|job| lock(&job.summary).title == title) {
            Some(job) => Ok(job.clone()),
            None => self.start_locked(&mut running, title, user, work),
        }
    }

    fn start_locked<F>(
        self: &Arc<Self>,
        running: &mut Running,
        title: String,
        user: &str,
        work: impl FnOnce(Arc<Self>, Arc<Job>) -> F,
    ) -> Result<Arc<Job>>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let id = running.last_id + 1;
        tracing::info!(job = id, user, "began: {title}");
        let (began_at, status) = (saltern_wire::now(), Status::Running);
        let summary = Summary {
            id,
            title,
            user: user.into(),
            began_at,
            took_ms: 0,
            status,
            steps: vec![],
            omitted_steps: 0,
            critical_path: vec![],
        };
        let oldest = id.saturating_sub(HISTORY);
        let writes = [
            Write::put(summary_key(id), &summary),
            Write::delete(summary_key(oldest)),
            Write::delete(results_key(oldest)),
        ];
        self.jobs.store.commit(&writes)?;
        self.audit.job(requester(&summary), &summary);
        let events = watch::Sender::new(vec![Event::Began { job: id }.into()]);
        let job = Arc::new(Job {
            began: Instant::now(),
            summary: Mutex::new(summary),
            events,
            results: Mutex::default(),
        });
        running.last_id = id;
        running.jobs.insert(id, job.clone());
        // A task of its own, so that even a panic ends the job and frees its followers.
        let task = tokio::spawn(work(self.clone(), job.clone()));
        let (master, ending) = (self.clone(), job.clone());
        tokio::spawn(async move {
            let result = task
                .await
                .unwrap_or_else(|panic| Err(crate::Error::Failed(format!("a bug in saltern: {panic}"))));
            ending.end(&master, result);
        });
        Ok(job)
    }
}

impl Job {
    pub fn label(&self) -> String {
        let summary = lock(&self.summary);
        format!("job {} ({}, by {})", summary.id, summary.title, summary.user)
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

    fn elapsed_ms(&self) -> u64 {
        self.began.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
    }

    fn end(self: &Arc<Self>, master: &Master, result: Result<()>) {
        let jobs = &master.jobs;
        if let Err(error) = result {
            let title = lock(&self.summary).title.clone();
            Step::add(self, title, None).finish(Status::Failed, error.to_string());
        }
        let summary = {
            let mut summary = lock(&self.summary);
            let succeeded = summary.steps.iter().all(|step| step.status == Status::Done);
            summary.status = if succeeded { Status::Done } else { Status::Failed };
            summary.took_ms = self.elapsed_ms();
            history::abridge(summary.clone())
        };
        let results = store::encode(&std::mem::take(&mut *lock(&self.results)).finish());
        let id = summary.id;
        // A job that has outlived its place in the history would otherwise stay there for ever.
        if id + HISTORY > lock(&jobs.running).last_id
            && let Err(error) = jobs
                .store
                .commit(&[Write::put(summary_key(id), &summary), Write::packed(results_key(id), &results)])
        {
            self.note(format!("This job is not in the history: {error}"));
        }
        lock(&jobs.running).jobs.remove(&id);
        jobs.tally.count(&summary);
        master.audit.job(requester(&summary), &summary);
        tracing::info!(job = id, "{}: {}", summary.status.as_str(), summary.title);
        self.emit(Event::Ended { succeeded: summary.status == Status::Done });
    }
}

pub struct Follower {
    events: watch::Receiver<Vec<Logged>>,
    seen: usize,
}

impl Follower {
    /// Nothing after [`Event::Ended`].
    pub async fn next(&mut self) -> Option<Event> {
        let seen = self.seen;
        let has_more = |events: &Vec<Logged>| {
            events.len() > seen
                || matches!(events.last(), Some(Logged::Plain(last)) if matches!(**last, Event::Ended { .. }))
        };
        let event = self.events.wait_for(has_more).await.ok()?.get(seen).cloned()?;
        self.seen += 1;
        match event {
            Logged::Plain(event) => Some(*event),
            Logged::Packed(bytes) => {
                Some(store::decode("event", &bytes).unwrap_or_else(|error| Event::Note(error.to_string())))
            }
        }
    }
}

fn summary_key(id: u64) -> String {
    format!("job/{id:012}")
}

fn results_key(id: u64) -> String {
    format!("results/{id:012}")
}

pub fn requester(summary: &Summary) -> Requester {
    match summary.user.as_str() {
        "the master" => Requester::Master,
        _ if summary.title.starts_with("join ") => Requester::Node,
        _ => Requester::Operator,
    }
}
