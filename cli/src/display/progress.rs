//! Steps as they run: live lines on a terminal, plain ones anywhere else. All on standard error.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::Result;
use console::{Term, style};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use saltern_wire::job::{Status, Step};

use crate::output::remark;

/// Without a terminal, a wait is mentioned once it has lasted this long.
const WORTH_MENTIONING: Duration = Duration::from_secs(3);
/// More would scroll the screen.
const MAX_LIVE_LINES: usize = 20;

pub struct Board {
    /// Dropped, and so cleared, before the lines that it is among.
    heading: Option<ProgressBar>,
    live: Option<MultiProgress>,
    running: BTreeMap<usize, Line>,
    /// The running steps that have a live line. A job may have thousands that have none.
    shown: BTreeSet<usize>,
    ticked: Instant,
}

struct Line {
    step: Step,
    bar: Option<ProgressBar>,
    /// When the present wait began, until it has been mentioned.
    unmentioned_since: Option<Instant>,
}

impl Default for Board {
    fn default() -> Self {
        Self {
            heading: None,
            live: Term::stderr().is_term().then(MultiProgress::new),
            running: BTreeMap::new(),
            shown: BTreeSet::new(),
            ticked: Instant::now(),
        }
    }
}

impl Board {
    /// Stands above the live lines until the board is dropped, so it is still there after a Ctrl-C.
    /// Says whether there are any.
    pub fn head(&mut self, text: String) -> bool {
        let look = ProgressStyle::with_template("{wide_msg:.dim}").ok();
        self.heading = self.live.as_ref().zip(look).map(|(live, look)| {
            let bar = live.insert(0, ProgressBar::new_spinner().with_style(look));
            bar.set_message(text);
            bar
        });
        self.heading.is_some()
    }

    pub fn update(&mut self, index: usize, step: &Step) {
        let former = self.running.remove(&index);
        if step.status.is_over() || step.status == Status::Queued {
            self.shown.remove(&index);
            former.and_then(|line| line.bar).inspect(|bar| bar.finish_and_clear());
            // A preview's steps are shown together, in their order.
            if !matches!(step.status, Status::Queued | Status::Planned) {
                self.print(&line(step));
            }
            return;
        }
        let bar = former.and_then(|line| line.bar).or_else(|| self.spinner(&step.title));
        bar.iter().for_each(|bar| bar.set_message(step.detail.clone()));
        self.shown.extend(bar.is_some().then_some(index));
        let unmentioned_since = (step.status == Status::Waiting).then(Instant::now);
        self.running.insert(index, Line { step: step.clone(), bar, unmentioned_since });
    }

    /// Shows the latest thing that happened within a node's running step.
    pub fn glimpse(&self, node: &saltern_model::NodeName, text: &str) {
        let own = self
            .shown
            .iter()
            .filter_map(|index| self.running.get(index))
            .filter(|line| line.step.node.as_ref() == Some(node));
        own.filter_map(|line| line.bar.as_ref()).for_each(|bar| bar.set_message(text.to_owned()));
    }

    /// Call it now and then, so that long waits are told also where nothing is live.
    pub fn tick(&mut self) {
        if self.ticked.elapsed() < WORTH_MENTIONING / 10 {
            return;
        }
        self.ticked = Instant::now();
        for line in self.running.values_mut().filter(|_| self.live.is_none()) {
            if line.unmentioned_since.take_if(|since| since.elapsed() >= WORTH_MENTIONING).is_some() {
                remark(format_args!("  {:>7}  {}: waiting: {}", "", line.step.title, line.step.detail));
            }
        }
    }

    pub fn print(&self, text: &str) {
        match &self.live {
            Some(live) => live.suspend(|| remark(text)),
            None => remark(text),
        }
    }

    fn spinner(&self, title: &str) -> Option<ProgressBar> {
        let live = self.live.as_ref().filter(|_| self.shown.len() < MAX_LIVE_LINES)?;
        let look =
            ProgressStyle::with_template("{spinner:.cyan} {elapsed:>7}  {prefix}  {wide_msg:.dim}").ok()?;
        let bar = live.add(ProgressBar::new_spinner().with_style(look).with_prefix(title.to_owned()));
        bar.enable_steady_tick(Duration::from_millis(120));
        Some(bar)
    }
}

/// Runs a step of the command's own, and shows it as a job's steps are shown.
pub async fn step<T>(title: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let (mut board, began) = (Board::default(), Instant::now());
    let mut step = Step { status: Status::Running, ..Step::new(title.into()) };
    board.update(0, &step);
    let result = work.await;
    step.status = if result.is_ok() { Status::Done } else { Status::Failed };
    step.took_ms = began.elapsed().as_millis().try_into()?;
    board.update(0, &step);
    result
}

/// A step with its time and, below it, why it failed or what it waits for.
pub fn line(step: &Step) -> String {
    let mark = match step.status {
        Status::Done => style("✓").green(),
        Status::Failed | Status::Interrupted => style("✗").red(),
        Status::Skipped | Status::Cancelled => style("-").dim(),
        Status::Planned => style("→").cyan(),
        Status::Queued | Status::Running | Status::Waiting => style("…").cyan(),
    };
    let head = |time: &str| format!("{} {time:>7}  {}", mark.clone().for_stderr(), step.title);
    match step.status {
        Status::Skipped => format!("{} (skipped)", head("")),
        Status::Cancelled => format!("{} (cancelled)", head("")),
        Status::Queued => head(""),
        Status::Planned => {
            let head = head(&step.round.map(|round| format!("{round}.")).unwrap_or_default());
            if step.detail.is_empty() { head } else { format!("{head}: {}", step.detail) }
        }
        _ => step
            .detail
            .lines()
            .fold(head(&seconds(step.took_ms)), |text, line| format!("{text}\n           {line}")),
    }
}

/// As [`line`], with how long the step has run or waited for what it does now. The job is `now_ms` old.
pub fn line_under_way(step: &Step, now_ms: u64) -> String {
    let took_ms = now_ms.saturating_sub(step.began_ms);
    let age = seconds(took_ms.saturating_sub(step.took_ms));
    let detail = match step.detail.as_str() {
        "" => String::new(),
        detail => format!("{} for {age}: {detail}", step.status.as_str()),
    };
    line(&Step { took_ms, detail, ..step.clone() })
}

pub fn seconds(milliseconds: u64) -> String {
    format!("{:.1} s", Duration::from_millis(milliseconds).as_secs_f64())
}
