//! Starting a job for each node that needs one, and again, ever more slowly, while that does not help.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use saltern_api::Stage;
use saltern_model::NodeName;
use tokio::time::MissedTickBehavior;

use crate::{
    error::Result,
    executor::Job,
    jobs::Services,
    ledger::{Record, State},
};

const TICK: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// Never returns. A job that failed may have got halfway, so it is tried again even if it seems needless.
pub async fn keep_starting(
    services: &Services,
    is_ready: impl Fn() -> bool,
    is_needed: impl Fn(&State, &Record) -> bool,
    start: impl Fn(&NodeName) -> Result<Arc<Job>>,
) {
    let (mut backoffs, mut started) = (BTreeMap::<NodeName, Backoff>::new(), BTreeSet::new());
    let (mut jobs, mut ticks) = (FuturesUnordered::new(), tokio::time::interval(TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some((name, succeeded)) = jobs.next() => {
                started.remove(&name);
                // A node whose clock lags finds no certificate due, and so succeeds without renewing.
                let state = services.ledger.read();
                if succeeded && !state.records.get(&name).is_some_and(|record| is_needed(&state, record)) {
                    backoffs.remove(&name);
                } else {
                    let backoff = Backoff::after(backoffs.get(&name), Instant::now());
                    backoffs.insert(name, backoff);
                }
            }
            _ = ticks.tick() => {
                for name in wanting(services, &backoffs, &is_needed) {
                    if is_ready() && started.insert(name.clone()) {
                        jobs.push(outcome(start(&name), name));
                    }
                }
            }
        }
    }
}

fn wanting(
    services: &Services,
    backoffs: &BTreeMap<NodeName, Backoff>,
    is_needed: impl Fn(&State, &Record) -> bool,
) -> Vec<NodeName> {
    let state = services.ledger.read();
    let is_wanted = |(name, record): &(&NodeName, &Record)| match backoffs.get(*name) {
        Some(backoff) => record.stage == Stage::Joined && backoff.retry_at <= Instant::now(),
        None => is_needed(&state, record),
    };
    let wanted: Vec<_> = state.records.iter().filter(is_wanted).map(|(name, _)| name.clone()).collect();
    drop(state);
    wanted.into_iter().filter(|name| services.agents.get(name).is_some()).collect()
}

async fn outcome(job: Result<Arc<Job>>, name: NodeName) -> (NodeName, bool) {
    match job {
        Ok(job) => (name, job.succeeds().await),
        Err(error) => {
            tracing::error!(node = %name, "cannot start a job: {error}");
            (name, false)
        }
    }
}

/// It is timed by a clock that setting the date does not move.
struct Backoff {
    pause: Duration,
    retry_at: Instant,
}

impl Backoff {
    fn after(earlier: Option<&Self>, now: Instant) -> Self {
        let pause = earlier.map_or(TICK, |earlier| (earlier.pause * 2).min(LONGEST_PAUSE));
        Self { pause, retry_at: now + pause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_begin_well_within_a_short_life_and_then_slow_down() {
        let next = |earlier: &Backoff| Some(Backoff::after(Some(earlier), Instant::now()));
        let all = std::iter::successors(Some(Backoff::after(None, Instant::now())), next);
        let pauses: Vec<_> = all.map(|backoff| backoff.pause.as_secs()).take(12).collect();
        assert_eq!((&pauses[..3], pauses[11]), (&[1, 2, 4][..], 600));
    }
}
