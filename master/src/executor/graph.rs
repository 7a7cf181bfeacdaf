//! A job's steps, and running them in the order that their edges allow.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use saltern_model::{NodeName, graph::Scheduler};
use saltern_wire::job::{self, Event, Status};

use super::Job;
use crate::{
    Error,
    error::{Context, Result},
    lock,
};

/// A running step's means to say how it is doing.
#[derive(Clone)]
pub struct Step {
    pub job: Arc<Job>,
    index: usize,
    halted: Arc<AtomicBool>,
}

impl Step {
    pub(super) fn add(job: &Arc<Job>, title: String, node: Option<NodeName>) -> Self {
        let step = job::Step {
            title,
            node,
            status: Status::Queued,
            detail: String::new(),
            began_ms: job.elapsed_ms(),
            took_ms: 0,
        };
        let mut summary = lock(&job.summary);
        summary.steps.push(step);
        Self { job: job.clone(), index: summary.steps.len() - 1, halted: Arc::default() }
    }

    pub fn waiting(&self, reason: impl Into<String>) {
        self.set(Status::Waiting, reason.into());
    }

    pub fn resume(&self) {
        self.set(Status::Running, String::new());
    }

    /// The same step, past the point where stopping would leave its node out of service: another
    /// step's failure no longer ends its patience.
    pub fn committed(&self) -> Self {
        Self { halted: Arc::default(), ..self.clone() }
    }

    /// Tries until it works, showing the last error as what it waits for. That error is the result
    /// once patience ends, or once another step's failure has halted the job.
    pub async fn patiently<T, F>(&self, patience: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let began = Instant::now();
        loop {
            match attempt().await {
                Ok(value) => {
                    self.resume();
                    return Ok(value);
                }
                Err(error @ Error::Usage(_)) => return Err(error),
                Err(error) if began.elapsed() >= patience || self.halted.load(Ordering::Relaxed) => {
                    return Err(error);
                }
                Err(error) => self.waiting(error.to_string()),
            }
            let pause = (began.elapsed() / 40).clamp(Duration::from_millis(50), Duration::from_secs(1));
            tokio::time::sleep(pause).await;
        }
    }

    pub(super) fn finish(&self, status: Status, detail: String) {
        self.set(status, detail);
    }

    fn set(&self, status: Status, detail: String) {
        let now = self.job.elapsed_ms();
        let mut summary = lock(&self.job.summary);
        let step = &mut summary.steps[self.index];
        if (step.status, &step.detail) == (status, &detail) {
            return;
        }
        if step.status == Status::Queued {
            step.began_ms = now;
        }
        (step.status, step.detail, step.took_ms) = (status, detail, now - step.began_ms);
        self.job.emit(Event::Step { index: self.index, step: step.clone() });
    }
}

type Work<'a> = Box<dyn FnOnce(Step) -> BoxFuture<'a, Result<()>> + Send + 'a>;

pub struct Spec<'a> {
    pub id: usize,
    title: String,
    node: Option<NodeName>,
    needs: Vec<usize>,
    after: Vec<usize>,
    is_batched: bool,
    may_straggle: bool,
    work: Work<'a>,
}

impl Spec<'_> {
    /// Runs only if these succeeded.
    pub fn needs(&mut self, steps: impl IntoIterator<Item = usize>) -> &mut Self {
        self.needs.extend(steps);
        self
    }

    /// Runs once these are over, however they went.
    pub fn after(&mut self, steps: impl IntoIterator<Item = usize>) -> &mut Self {
        self.after.extend(steps);
        self
    }

    /// Counts towards [`Graph::batch`].
    pub fn batched(&mut self) -> &mut Self {
        self.is_batched = true;
        self
    }

    /// See [`Graph::on_stragglers`].
    pub fn may_straggle(&mut self) -> &mut Self {
        self.may_straggle = true;
        self
    }

    pub fn on(&mut self, node: &NodeName) -> &mut Self {
        self.node = Some(node.clone());
        self
    }
}

#[derive(Default)]
pub struct Graph<'a> {
    specs: Vec<Spec<'a>>,
    pub halt: Halt,
    /// How many batched steps run at a time. A slow one takes up one place, and no step waits for it.
    pub batch: Option<usize>,
    /// Called once all that is left are running steps that may straggle, and none has ended for this long.
    pub on_stragglers: Option<(Duration, Box<dyn FnOnce() + Send + 'a>)>,
}

/// Which failures keep any more steps from starting. Each takes in those above it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Halt {
    /// A plan that took a healthy member down would do the same to the next.
    #[default]
    Harm,
    /// All but a node's silence, since that node was not changed.
    Failure,
    Silence,
}

impl Halt {
    fn follows(self, error: &Error) -> bool {
        self >= match error {
            Error::Harmed(_) => Self::Harm,
            Error::Unanswered(_) => Self::Silence,
            _ => Self::Failure,
        }
    }
}

impl<'a> Graph<'a> {
    pub fn halting() -> Self {
        Self { halt: Halt::Silence, ..Self::default() }
    }

    pub fn step<F>(
        &mut self,
        title: impl Into<String>,
        work: impl FnOnce(Step) -> F + Send + 'a,
    ) -> &mut Spec<'a>
    where
        F: Future<Output = Result<()>> + Send + 'a,
    {
        let id = self.specs.len();
        let work: Work = Box::new(move |step| Box::pin(work(step)));
        self.specs.push(Spec {
            id,
            title: title.into(),
            node: None,
            needs: vec![],
            after: vec![],
            is_batched: false,
            may_straggle: false,
            work,
        });
        &mut self.specs[id]
    }
}

impl Job {
    /// Runs a step on its own, for its result. Nothing, if it failed: the step then says why.
    pub async fn alone<T, F>(self: &Arc<Self>, title: &str, work: impl FnOnce(Step) -> F) -> Option<T>
    where
        F: Future<Output = Result<T>>,
    {
        let step = Step::add(self, title.into(), None);
        step.resume();
        let result = work(step.clone()).await;
        lock(&self.summary).critical_path.push(step.index);
        match &result {
            Ok(_) => step.finish(Status::Done, String::new()),
            Err(error) => step.finish(Status::Failed, error.to_string()),
        }
        result.ok()
    }

    /// Runs a graph to its end, and says whether every step succeeded.
    pub async fn run(self: &Arc<Self>, mut graph: Graph<'_>) -> Result<bool> {
        let edges = graph.specs.iter().map(|spec| [&spec.needs[..], &spec.after].concat()).collect();
        let mut scheduler = Scheduler::new(edges).context("order the job's steps")?;
        let halted = Arc::new(AtomicBool::new(false));
        let add = |spec: &Spec| Step {
            halted: halted.clone(),
            ..Step::add(self, spec.title.clone(), spec.node.clone())
        };
        let steps: Vec<_> = graph.specs.iter().map(add).collect();
        let titles: Vec<_> = graph.specs.iter().map(|spec| spec.title.clone()).collect();
        for (id, step) in steps.iter().enumerate() {
            let ahead: Vec<_> = scheduler.waits_for(id).take(3).map(|need| titles[need].as_str()).collect();
            lock(&self.summary).steps[step.index].detail = ahead.join(", ");
        }

        let is_batched: Vec<_> = graph.specs.iter().map(|spec| spec.is_batched).collect();
        let may_straggle: Vec<_> = graph.specs.iter().map(|spec| spec.may_straggle).collect();
        let (mut places, mut queued) = (graph.batch.unwrap_or(usize::MAX).max(1), VecDeque::new());
        // The steps that have yet to start, or that must end, before the rest count as stragglers.
        let mut awaited = graph.specs.len();
        let mut specs: Vec<_> = graph.specs.into_iter().map(Some).collect();
        let mut succeeded = vec![false; specs.len()];
        let mut halted_by = None;
        let mut running = FuturesUnordered::new();
        loop {
            while let Some(id) = queued.pop_front_if(|_| places > 0).or_else(|| scheduler.take_ready()) {
                if is_batched[id] && places == 0 {
                    queued.push_back(id);
                    continue;
                }
                let Some(Spec { needs, work, .. }) = specs[id].take() else { continue };
                if let Some(cause) = needs.into_iter().find(|need| !succeeded[*need]).or(halted_by) {
                    steps[id].finish(Status::Skipped, format!("\"{}\" did not succeed", titles[cause]));
                    scheduler.finish(id);
                    awaited -= 1;
                    continue;
                }
                places -= usize::from(is_batched[id]);
                awaited -= usize::from(may_straggle[id]);
                steps[id].resume();
                let step = steps[id].clone();
                running.push(async move { (id, work(step).await) });
            }
            let lull = graph
                .on_stragglers
                .as_ref()
                .filter(|_| awaited == 0)
                .map_or(Duration::MAX, |(lull, _)| *lull);
            let Ok(ended) = tokio::time::timeout(lull, running.next()).await else {
                if let Some((_, tell)) = graph.on_stragglers.take() {
                    tell();
                }
                continue;
            };
            let Some((id, result)) = ended else { break };
            places += usize::from(is_batched[id]);
            awaited -= usize::from(!may_straggle[id]);
            succeeded[id] = result.is_ok();
            match result {
                Ok(()) => steps[id].finish(Status::Done, String::new()),
                Err(error) => {
                    if graph.halt.follows(&error) {
                        halted_by.get_or_insert(id);
                        halted.store(true, Ordering::Relaxed);
                    }
                    steps[id].finish(Status::Failed, error.to_string());
                }
            }
            scheduler.finish(id);
        }
        lock(&self.summary)
            .critical_path
            .extend(scheduler.critical_path().into_iter().map(|id| steps[id].index));
        Ok(succeeded.into_iter().all(|succeeded| succeeded))
    }
}
