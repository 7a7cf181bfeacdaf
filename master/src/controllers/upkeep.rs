//! What the master does unasked: hear of drift, and have due certificates and owed restarts seen to.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use saltern_api::{Condition, Stage};
use saltern_model::{NodeName, Outcome};
use saltern_wire::{
    job::Event,
    now,
    protocol::{IDENTITY_PROFILE, OwnRun, Scope},
};
use tokio::time::MissedTickBehavior;

use crate::{
    Master,
    error::Result,
    executor::{Graph, Job},
    jobs::{
        certs,
        converge::{Converge, Source},
    },
    ledger::{Issued, Record},
    pki::leaves,
};

const TICK: Duration = Duration::from_secs(1);
/// Lets leaves that were issued together fall due together, for one restart.
const SLACK_SECONDS: i64 = 2;
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// How much of a node's own account is kept.
const MAX_STATES: usize = 20;
const MAX_CHARACTERS: usize = 300;

/// Takes a node's account of a drift check or a repair of its own.
pub async fn hear(master: &Arc<Master>, name: &NodeName, run: OwnRun) -> Result<()> {
    let clip = |text: &str| text.chars().filter(|c| !c.is_control()).take(MAX_CHARACTERS).collect::<String>();
    let pending: Vec<_> =
        run.report.results.iter().filter(|result| result.outcome == Outcome::Pending).collect();
    let condition = match run.report.failures().next() {
        Some(failure) => Condition::Failed(clip(&format!("{}: {}", failure.id, failure.comment))),
        None if pending.is_empty() => Condition::Converged,
        None => Condition::Drifted(pending.iter().take(MAX_STATES).map(|result| clip(&result.id)).collect()),
    };
    if !run.preview {
        let repaired: Vec<_> = run.report.changed().take(MAX_STATES).map(|result| clip(&result.id)).collect();
        tracing::info!(node = %name, at = run.at, "ran its own plan, which changed {repaired:?}");
    }
    let released = master.ledger.read().node(name)?.1.released.map(|(generation, _)| generation);
    if run.overtaken || released != Some(run.generation) {
        return Ok(());
    }
    master.ledger.note_condition(name, condition).await?;
    let repairs = master.ledger.read().config.drift.repair;
    // A node never restarts a control-plane unit by itself: that takes the master's gates.
    let owes_restart =
        pending.iter().any(|result| result.restart.as_ref().is_some_and(|restart| restart.gated));
    if repairs && owes_restart {
        repair(master, name)?;
    } else if owes_restart
        || pending
            .iter()
            .any(|result| result.key.starts_with("pki_|-") && result.changes.contains_key("certificate"))
    {
        // The node knows best what it holds: the master's record may be from a backup, or of a
        // renewal that was cut short before its restarts.
        certs::unattended(master, name)?;
    }
    Ok(())
}

pub async fn run(master: Arc<Master>) {
    crate::jobs::reboot::resume(&master);
    let mut setbacks = BTreeMap::<NodeName, Setback>::new();
    let mut renewing = BTreeSet::new();
    let mut jobs = FuturesUnordered::new();
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some((name, succeeded)) = jobs.next() => {
                renewing.remove(&name);
                // A node whose clock lags finds nothing due, and so succeeds without renewing.
                if succeeded && !master.ledger.read().records.get(&name).is_some_and(|record| is_due(record, now())) {
                    setbacks.remove(&name);
                } else {
                    let setback = Setback::after(setbacks.get(&name), Instant::now());
                    setbacks.insert(name, setback);
                }
            }
            _ = ticks.tick() => {
                for name in to_renew(&master, &setbacks) {
                    if renewing.insert(name.clone()) {
                        jobs.push(succeeds(certs::unattended(&master, &name)).map(|succeeded| (name, succeeded)));
                    }
                }
            }
        }
    }
}

/// A renewal that failed may have been signed and never written, so it is tried again even if none seems due.
fn to_renew(master: &Master, setbacks: &BTreeMap<NodeName, Setback>) -> Vec<NodeName> {
    let is_wanted = |(name, record): &(&NodeName, &Record)| match setbacks.get(*name) {
        Some(setback) => record.stage == Stage::Joined && setback.retry_at <= Instant::now(),
        None => is_due(record, now()),
    };
    let wanted: Vec<_> =
        master.ledger.read().records.iter().filter(is_wanted).map(|(name, _)| name.clone()).collect();
    wanted.into_iter().filter(|name| master.agents.get(name).is_some()).collect()
}

/// The agent sees to its own identity.
fn is_due(record: &Record, now: i64) -> bool {
    let is_due = |leaf: &Issued| leaf.renew_at + SLACK_SECONDS <= now || now < leaf.not_before;
    // Every node is looked at each second, so the cheap test comes first.
    record.stage == Stage::Joined
        && record.issued.iter().any(is_due)
        && leaves::present(&record.issued).any(|leaf| leaf.profile != IDENTITY_PROFILE && is_due(leaf))
}

async fn succeeds(job: Result<Arc<Job>>) -> bool {
    let Ok(job) = job.inspect_err(|error| tracing::error!("cannot renew certificates: {error}")) else {
        return false;
    };
    let mut events = job.follow();
    while let Some(event) = events.next().await {
        if let Event::Ended { succeeded } = event {
            return succeeded;
        }
    }
    false
}

/// Renewals that did not help. It is timed by a clock that setting the date does not move.
struct Setback {
    pause: Duration,
    retry_at: Instant,
}

impl Setback {
    fn after(earlier: Option<&Self>, now: Instant) -> Self {
        let pause = earlier.map_or(TICK, |earlier| (earlier.pause * 2).min(LONGEST_PAUSE));
        Self { pause, retry_at: now + pause }
    }
}

fn repair(master: &Arc<Master>, name: &NodeName) -> Result<()> {
    let name = name.clone();
    let job = master.ensure_job(format!("repair {name}"), "the master", |master, job| async move {
        let (master, name) = (&*master, &name);
        let mut graph = Graph::default();
        let converge = |step| async move {
            Converge { master, step: &step, name }.run(Source::Released(Scope::Everything)).await
        };
        graph.step(format!("Converge {name}"), converge).on(name);
        job.run(graph).await.map(drop)
    });
    job.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(leaves: &[(&str, i64)]) -> Record {
        let leaf = |&(profile, at): &(&str, i64)| Issued {
            profile: profile.into(),
            not_before: at - 300,
            renew_at: at + 40,
            not_after: at + 60,
            ..Issued::default()
        };
        Record { stage: Stage::Joined, issued: leaves.iter().map(leaf).collect(), ..Record::default() }
    }

    #[test]
    fn a_node_is_due_for_its_present_leaves_when_old_or_from_the_future() {
        let record = holding(&[("kubelet", 1000), ("identity", 1000), ("kubelet", 5000)]);
        assert!(!is_due(&record, 5030));
        assert!(is_due(&record, 5045) && is_due(&record, 9000));
        assert!(is_due(&record, 4000));
        assert!(!is_due(&holding(&[("kubelet", 9000), ("kubelet", 5000)]), 5030));
        assert!(!is_due(&Record { stage: Stage::Leaving, ..record }, 9000));
    }

    #[test]
    fn retries_begin_well_within_a_short_life_and_then_slow_down() {
        let next = |earlier: &Setback| Some(Setback::after(Some(earlier), Instant::now()));
        let all = std::iter::successors(Some(Setback::after(None, Instant::now())), next);
        let pauses: Vec<_> = all.map(|setback| setback.pause.as_secs()).take(12).collect();
        assert_eq!((&pauses[..3], pauses[11]), (&[1, 2, 4][..], 600));
    }
}
