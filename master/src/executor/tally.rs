//! The jobs that have ended since the master started, by kind.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use saltern_api::{JobKind, Summary};
use saltern_wire::job::Status;

use crate::lock;

/// In seconds: from an empty highstate to the upgrade of a large cluster.
pub const BUCKETS: [f64; 8] = [0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, 7200.0];

pub struct Tally(Mutex<BTreeMap<JobKind, Counts>>);

#[derive(Clone, Default)]
pub struct Counts {
    pub done: u64,
    pub failed: u64,
    pub seconds: f64,
    pub within: [u64; BUCKETS.len()],
    pub last_success: Option<i64>,
}

/// The usual kinds start at zero, or Prometheus' `increase` would miss their first failure.
impl Default for Tally {
    fn default() -> Self {
        use JobKind::{Apply, Backup, Highstate, Join, Renew, Upgrade};
        Self(Mutex::new(
            [Apply, Backup, Highstate, Join, Renew, Upgrade].map(|it| (it, Counts::default())).into(),
        ))
    }
}

impl Tally {
    pub fn count(&self, kind: JobKind, job: &Summary) {
        let mut kinds = lock(&self.0);
        let counts = kinds.entry(kind).or_default();
        let seconds = Duration::from_millis(job.took_ms).as_secs_f64();
        if job.status == Status::Done {
            (counts.done, counts.last_success) = (counts.done + 1, Some(saltern_wire::now()));
        } else {
            counts.failed += 1;
        }
        counts.seconds += seconds;
        for (count, bound) in counts.within.iter_mut().zip(BUCKETS) {
            *count += u64::from(seconds <= bound);
        }
    }

    pub fn counts(&self) -> BTreeMap<JobKind, Counts> {
        lock(&self.0).clone()
    }
}
