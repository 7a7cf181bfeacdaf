//! A running step's means to say how it is doing, and to learn that it should stop.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use saltern_model::NodeName;
use saltern_wire::job::{self, Status};

use super::job::Job;
use crate::{Error, error::Result};

#[derive(Clone)]
pub struct Step {
    pub job: Arc<Job>,
    pub(super) index: usize,
    /// `None` once it is committed.
    halted: Option<Arc<AtomicBool>>,
}

impl Step {
    pub(super) fn add(
        job: &Arc<Job>,
        title: String,
        node: Option<NodeName>,
        halted: Arc<AtomicBool>,
    ) -> Self {
        let index = job.add_step(job::Step { node, ..job::Step::new(title) });
        Self { job: job.clone(), index, halted: Some(halted) }
    }

    pub fn waiting(&self, reason: impl Into<String>) {
        self.set(Status::Waiting, reason.into());
    }

    pub fn running(&self, what: impl Into<String>) {
        self.set(Status::Running, what.into());
    }

    pub fn resume(&self) {
        self.running("");
    }

    /// The same step, past the point where stopping would leave its node out of service: neither another
    /// step's failure nor a cancellation ends it.
    pub fn committed(&self) -> Self {
        Self { halted: None, ..self.clone() }
    }

    /// Completes once the step should stop.
    pub async fn cancelled(&self) {
        match self.halted {
            Some(_) => self.job.cancelled().await,
            None => std::future::pending().await,
        }
    }

    /// For work that can be dropped at any point.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.cancelled() => Err(Error::Cancelled),
            result = work => result,
        }
    }

    /// Tries until it works, showing the last error as what it waits for. That error is the result
    /// once patience ends, or once another step's failure has halted the job.
    pub async fn retry_for<T, F>(&self, patience: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let began = Instant::now();
        let is_halted = || self.halted.as_ref().is_some_and(|halted| halted.load(Ordering::Relaxed));
        loop {
            match attempt().await {
                Ok(value) => {
                    self.resume();
                    return Ok(value);
                }
                Err(error @ (Error::Usage(_) | Error::UnknownNode(_) | Error::Cancelled)) => {
                    return Err(error);
                }
                Err(error) if began.elapsed() >= patience || is_halted() => return Err(error),
                Err(error) => self.waiting(error.to_string()),
            }
            let pause = (began.elapsed() / 40).clamp(Duration::from_millis(50), Duration::from_secs(1));
            self.sleep(pause).await?;
        }
    }

    pub async fn sleep(&self, pause: Duration) -> Result<()> {
        tokio::time::timeout(pause, self.cancelled()).await.map_or(Ok(()), |()| Err(Error::Cancelled))
    }

    pub(super) fn set(&self, status: Status, detail: String) {
        self.job.set_step(self.index, status, detail, None);
    }
}

impl Job {
    /// Runs a step that is no part of a request, for its result. `None` if it failed: the step then says why.
    pub async fn alone<T, F>(self: &Arc<Self>, title: &str, work: impl FnOnce(Step) -> F) -> Option<T>
    where
        F: Future<Output = Result<T>>,
    {
        let step = Step::add(self, title.into(), None, Arc::default());
        step.resume();
        let result = work(step.clone()).await;
        self.extend_critical_path([step.index]);
        match &result {
            Ok(_) => step.set(Status::Done, String::new()),
            Err(Error::Cancelled) => step.set(Status::Cancelled, String::new()),
            Err(error) => step.set(Status::Failed, error.to_string()),
        }
        result.ok()
    }
}
