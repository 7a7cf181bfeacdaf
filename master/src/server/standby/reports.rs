//! What the master that serves knows of the standbys.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use saltern_model::NodeName;

use crate::lock;

/// A standby that has not reported for this long is shown as away.
const SILENCE: Duration = Duration::from_secs(8);

/// What each standby last reported, and when.
#[derive(Default)]
pub struct Standbys(Mutex<BTreeMap<NodeName, (Option<String>, Instant)>>);

impl Standbys {
    pub fn note(&self, name: &NodeName, problem: Option<String>) {
        lock(&self.0).insert(name.clone(), (problem, Instant::now()));
    }

    /// Why the node could not take the lead, if it could not.
    pub fn problem(&self, name: &NodeName) -> Option<String> {
        match lock(&self.0).get(name).filter(|(_, at)| at.elapsed() < SILENCE) {
            Some((problem, _)) => problem.clone(),
            None => Some("it is not in touch: look at `journalctl -u saltern-master` there".into()),
        }
    }
}
