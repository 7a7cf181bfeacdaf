//! Following a job, and showing what came of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result};
use console::style;
use futures::{Stream, StreamExt};
use saltern_model::{Changes, NodeName, Outcome, Report, State, StateResult, report::Progress};
use saltern_wire::{
    job::{CLUSTER, Event, Status, Step},
    protocol::CommandOutput,
};
use serde_json::{Map, Value, json};

use super::{
    progress::{self, Board},
    report,
};
use crate::output::{self, Out, say};

const NO_STATES: &str = "This job ran no states.";

/// All that a job's events added up to.
#[derive(Default)]
pub struct Account {
    pub succeeded: bool,
    pub steps: BTreeMap<usize, Step>,
    /// By node, and [`CLUSTER`].
    pub reports: BTreeMap<String, Report>,
    pub outputs: BTreeMap<NodeName, CommandOutput>,
}

/// Shows the steps live until the job ends. With `reports_follow`, what they will say is not said twice.
pub async fn follow(events: impl Stream<Item = Result<Event>>, reports_follow: bool) -> Result<Account> {
    let (mut events, mut board, mut account) = (pin!(events), Board::default(), Account::default());
    loop {
        let event = tokio::time::timeout(Duration::from_millis(500), events.next()).await;
        board.tick();
        let Ok(event) = event else { continue };
        match event.context("the job's events ended early")?? {
            Event::Began { job, cluster } => {
                let hint = format!("Ctrl-C does not stop the job: `saltern jobs cancel {job}` does");
                let unseen = if board.head(hint.clone()) { String::new() } else { format!(". {hint}") };
                cluster
                    .inspect(|cluster| board.print(&format!("Job {job}, for the cluster {cluster}{unseen}")));
            }
            Event::Step { index, mut step } => {
                account.steps.insert(index, step.clone());
                if reports_follow && step.status == Status::Failed {
                    step.detail = account.unreported(&step.detail);
                }
                board.update(index, &step);
            }
            Event::State { node, progress: Progress::Finished(result) } => board.glimpse(&node, &result.id),
            Event::State { .. } => {}
            Event::Report { of, report } => merge(account.reports.entry(of).or_default(), report),
            Event::Output { node, output } => drop(account.outputs.insert(node, output)),
            Event::Note(note) => board.print(&note),
            Event::Ended { succeeded } => {
                let planned = account.in_order().into_iter().filter(|step| step.status == Status::Planned);
                for (position, step) in planned.enumerate() {
                    if position == 0 {
                        board.print("It would take these steps. Those with the same number run together.");
                    }
                    board.print(&progress::line(step));
                }
                return Ok(Account { succeeded, ..account });
            }
        }
    }
}

pub async fn await_end(events: impl Stream<Item = Result<Event>>) -> Result<()> {
    let mut events = pin!(events);
    while !matches!(events.next().await.context("the job's events ended early")??, Event::Ended { .. }) {}
    Ok(())
}

/// A node may run its plan more than once in a job. A later run that found a state right does not
/// hide that an earlier one changed it.
fn merge(earlier: &mut Report, later: Report) {
    let positions: BTreeMap<_, _> =
        earlier.results.iter().enumerate().map(|(at, result)| (result.key.clone(), at)).collect();
    for result in later.results {
        match positions.get(&result.key) {
            Some(_) if result.outcome == Outcome::Done && result.changes.is_empty() => {}
            Some(&at) => earlier.results[at] = result,
            None => earlier.results.push(result),
        }
    }
}

fn show_as_salt(reports: &BTreeMap<String, Report>) -> Result<()> {
    output::json(&BTreeMap::from_iter(reports.iter().map(|(node, report)| (node, report.as_salt()))))
}

impl Account {
    pub fn has_changes(&self) -> bool {
        self.reports.values().any(|report| report.changed().next().is_some())
    }

    pub fn show_states(&self, out: Out) -> Result<()> {
        if out == Out::Json {
            return show_as_salt(&self.results(self.reports.is_empty()));
        }
        if self.reports.is_empty() {
            say(NO_STATES);
        }
        for (node, report) in &self.reports {
            say("");
            let is_its = |step: &&Step| step.node.as_ref().map_or(CLUSTER, NodeName::as_str) == node;
            let has_failed = self.steps.values().filter(is_its).any(|step| step.status == Status::Failed);
            report::show(node, report, has_failed && report.failures().next().is_none());
        }
        Ok(())
    }

    /// For a job whose steps say more than its states do.
    pub fn show_steps_as_json(&self) -> Result<()> {
        show_as_salt(&self.results(true))
    }

    /// A preview's steps in the order that the real job would take them.
    fn in_order(&self) -> Vec<&Step> {
        let mut steps: Vec<_> = self.steps.values().collect();
        steps.sort_by_key(|step| step.round.unwrap_or(u32::MAX));
        steps
    }

    /// For a preview.
    pub fn show_restarts(&self) {
        if self.steps.values().all(|step| step.node.is_none()) {
            // No node was asked.
            return;
        }
        let of_node = |node: &NodeName| {
            let restarts: Vec<_> = self.reports.get(node.as_str())?.restarts().collect();
            let units: Vec<_> =
                restarts.iter().map(|restart| restart.unit.trim_end_matches(".service")).collect();
            let gate = if restarts.iter().any(|restart| restart.gated) {
                " (alone, behind a health gate)"
            } else {
                ""
            };
            (!units.is_empty()).then(|| format!("{node}: {}{gate}", units.join(", ")))
        };
        let mut seen = BTreeSet::new();
        let lines: Vec<_> = self
            .in_order()
            .into_iter()
            .filter_map(|step| step.node.as_ref().filter(|node| seen.insert(*node)))
            .filter_map(of_node)
            .collect();
        if lines.is_empty() {
            return say("\nNo state would restart a running service.");
        }
        say(format_args!("\n{}", style("These would restart, in this order:").bold()));
        lines.iter().zip(1..).for_each(|(line, number)| say(format_args!("  {number}. {line}")));
    }

    /// A step that did not succeed for a reason outside any state becomes a result of its own, and
    /// `with_steps` so does one that did.
    fn results(&self, with_steps: bool) -> BTreeMap<String, Report> {
        let mut reports = self.reports.clone();
        let mut add = |step: &Step, outcome, comment| {
            let (state, took) =
                (State::implied("saltern", "step", &step.title), Duration::from_millis(step.took_ms));
            let report =
                reports.entry(step.node.as_ref().map_or(CLUSTER, NodeName::as_str).into()).or_default();
            let result = StateResult::of(&state, outcome, Changes::new(), comment, took);
            // A job may take the same step twice, and JSON has room for one.
            report.results.retain(|earlier| earlier.key != result.key);
            report.results.push(result);
        };
        for step in self.in_order() {
            match (step.status, self.unreported(&step.detail)) {
                (Status::Done, _) if with_steps => add(step, Outcome::Done, "This step is done.".into()),
                (Status::Planned, detail) if with_steps => {
                    let round = step.round.map(|round| format!(" in round {round}")).unwrap_or_default();
                    let colon = if detail.is_empty() { "" } else { ": " };
                    add(step, Outcome::Pending, format!("This step would be taken{round}{colon}{detail}."));
                }
                (status, reason) if !status.is_success() && !reason.is_empty() => {
                    add(step, Outcome::Failed, reason)
                }
                _ => {}
            }
        }
        if self.steps.is_empty() && self.reports.is_empty() {
            add(&Step::new("The job".into()), Outcome::Done, NO_STATES.into());
        }
        reports
    }

    pub fn outputs_as_json(&self) -> Value {
        let of_step = |step: &Step| {
            let node = step.node.as_ref()?;
            Some((
                node.to_string(),
                self.outputs.get(node).map_or_else(|| json!({"error": step.detail}), |output| json!(output)),
            ))
        };
        self.steps.values().filter_map(of_step).collect::<Map<_, _>>().into()
    }

    /// The lines of a step's failure that no state's result has.
    fn unreported(&self, detail: &str) -> String {
        let failures = self.reports.values().flat_map(Report::failures);
        let reported: String =
            failures.map(|result| format!("{}: {}\n", result.id, result.comment)).collect();
        detail.lines().filter(|line| !reported.contains(line)).collect::<Vec<_>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_with_no_states_says_so() {
        assert_eq!(Account::default().results(true)[CLUSTER].results[0].comment, "This job ran no states.");
    }
}
