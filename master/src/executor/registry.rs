//! The jobs that run, and the history of those that have.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use saltern_api::Summary;
use saltern_wire::job::{Event, Status};

use super::{
    history::{self, Index},
    job::{Asker, Follower, Job, Spec},
    tally::Tally,
};
use crate::{
    Error,
    audit::Trail,
    error::{Result, refuse},
    lock,
    store::{Store, Write},
};

pub struct Jobs {
    store: Arc<dyn Store>,
    audit: Arc<Trail>,
    running: Mutex<Running>,
    pub tally: Tally,
}

#[derive(Default)]
struct Running {
    last_id: u64,
    jobs: BTreeMap<u64, Arc<Job>>,
    kept: Index,
}

impl Jobs {
    pub fn load(store: Arc<dyn Store>, audit: Arc<Trail>) -> Result<Self> {
        let mut running = Running::default();
        for mut summary in store.read_all::<Summary>("job/")? {
            running.last_id = summary.id;
            running.kept.add(&summary);
            if !summary.status.is_over() {
                summary.status = Status::Interrupted;
                store.commit(&[Write::put(summary_key(summary.id), &summary)])?;
                audit.job(&summary);
            }
        }
        Ok(Self { store, audit, running: Mutex::new(running), tally: Tally::default() })
    }

    /// Oldest first, with the running ones as they stand now.
    pub fn list(&self) -> Result<Vec<Summary>> {
        let stored = self.store.read_all::<Summary>("job/")?.into_iter().map(|summary| (summary.id, summary));
        let mut all: BTreeMap<_, _> = stored.collect();
        all.extend(lock(&self.running).jobs.iter().map(|(id, job)| (*id, job.summary())));
        Ok(all.into_values().collect())
    }

    pub fn running(&self) -> Vec<Arc<Job>> {
        lock(&self.running).jobs.values().cloned().collect()
    }

    /// A job's events from its start: live if it runs, and otherwise those that history keeps.
    pub fn follow(&self, id: u64) -> Result<Follower> {
        if let Some(job) = lock(&self.running).jobs.get(&id) {
            return Ok(job.follow());
        }
        let summary = self.ended(id)?;
        let end = Event::Ended { succeeded: summary.status == Status::Done };
        let steps = summary.steps.into_iter().enumerate().map(|(index, step)| Event::Step { index, step });
        let results = self.store.read::<Vec<Event>>(&results_key(id))?.unwrap_or_default();
        Ok(Follower::replaying(
            [Event::Began { job: id, cluster: None }].into_iter().chain(steps).chain(results).chain([end]),
        ))
    }

    pub fn cancel(&self, id: u64, user: &str) -> Result<Follower> {
        let Some(job) = lock(&self.running).jobs.get(&id).cloned() else {
            refuse!("job {id} is over: it is {}", self.ended(id)?.status.as_str());
        };
        self.audit.done(user, &format!("jobs cancel {id}"));
        job.cancel(format!("{user} has cancelled job {id}. What is under way stops at a safe point."));
        Ok(job.follow())
    }

    fn ended(&self, id: u64) -> Result<Summary> {
        match self.store.read(&summary_key(id))? {
            Some(summary) => Ok(summary),
            None => refuse!("there is no job {id}: `saltern jobs` lists the last {}", history::JOBS),
        }
    }

    /// Starts a job, which runs to its end whether or not anyone follows it. An unattended job of the same
    /// kind for the same machine is not started twice: the running one is returned.
    pub fn start<F>(self: &Arc<Self>, spec: Spec, work: impl FnOnce(Arc<Job>) -> F) -> Result<Arc<Job>>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let mut running = lock(&self.running);
        let is_same = |job: &&Arc<Job>| {
            let other = &job.spec;
            (other.kind, &other.asker, &other.machine) == (spec.kind, &spec.asker, &spec.machine)
        };
        if !matches!(spec.asker, Asker::Operator(_))
            && let Some(job) = running.jobs.values().find(is_same)
        {
            return Ok(job.clone());
        }
        let job = Arc::new(Job::new(running.last_id + 1, spec));
        let summary = job.summary();
        tracing::info!(job = job.id, user = summary.user, "began: {}", summary.title);
        let surplus = running.kept.surplus(&summary);
        let deletions =
            surplus.into_iter().flat_map(|id| [summary_key(id), results_key(id)]).map(Write::delete);
        self.store
            .commit(&deletions.chain([Write::put(summary_key(job.id), &summary)]).collect::<Vec<_>>())?;
        surplus.into_iter().for_each(|id| running.kept.remove(id));
        running.kept.add(&summary);
        self.audit.job(&summary);
        running.last_id = job.id;
        running.jobs.insert(job.id, job.clone());
        // A task of its own, so that even a panic ends the job and frees its followers.
        let task = tokio::spawn(work(job.clone()));
        let (jobs, ending) = (self.clone(), job.clone());
        tokio::spawn(async move {
            let result =
                task.await.unwrap_or_else(|panic| Err(Error::Failed(format!("a bug in saltern: {panic}"))));
            jobs.end(&ending, result);
        });
        Ok(job)
    }

    fn end(&self, job: &Job, result: Result<()>) {
        let (summary, results) = job.conclude(result);
        let writes =
            [Write::put(summary_key(job.id), &summary), Write::packed(results_key(job.id), &results)];
        let mut running = lock(&self.running);
        // A job that has outlived its place in the history would otherwise stay there for ever.
        if running.kept.contains(job.id)
            && let Err(error) = self.store.commit(&writes)
        {
            job.note(format!("This job is not in the history: {error}"));
        }
        running.jobs.remove(&job.id);
        drop(running);
        self.tally.count(job.spec.kind, &summary);
        self.audit.job(&summary);
        tracing::info!(job = job.id, "{}: {}", summary.status.as_str(), summary.title);
        job.emit(Event::Ended { succeeded: summary.status == Status::Done });
    }
}

fn summary_key(id: u64) -> String {
    format!("job/{id:012}")
}

fn results_key(id: u64) -> String {
    format!("results/{id:012}")
}
