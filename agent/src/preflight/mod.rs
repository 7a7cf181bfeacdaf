//! Whether this machine can become the node that it is meant to be. Nothing here changes anything.

mod judge;
mod kernel;
mod obstacles;
pub(crate) mod processes;
mod snapshot;
pub mod ssh;
#[cfg(test)]
mod tests;

pub use saltern_model::Expectation;

use serde::Serialize;
use snapshot::Snapshot;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// One of [`CHECKS`].
    pub check: &'static str,
    pub problem: String,
    pub remedy: String,
}

/// Gives each problem with its remedy.
type Judge = fn(&Snapshot, &Expectation) -> Vec<(String, String)>;

const JUDGES: [(&str, Judge); 18] = [
    ("routes", judge::routes),
    ("ports", judge::ports),
    ("peers", judge::peers),
    ("accept-ra", judge::accept_ra),
    ("runtime", judge::runtime),
    ("cni-config", judge::cni_config),
    ("etcd-data", judge::etcd_data),
    ("firewalld", judge::firewalld),
    ("ufw", judge::ufw),
    ("selinux", judge::selinux),
    ("network-manager", judge::network_manager),
    ("tools", judge::tools),
    ("libraries", judge::libraries),
    ("cgroups", judge::cgroups),
    ("kernel", judge::features),
    ("disk", judge::disk),
    ("memory", judge::memory),
    ("clock", judge::clock),
];

/// The names that `--skip-check` takes.
pub const CHECKS: [&str; JUDGES.len()] = {
    let mut names = [""; JUDGES.len()];
    let mut index = 0;
    while index < names.len() {
        names[index] = JUDGES[index].0;
        index += 1;
    }
    names
};

/// Every finding at once. Blocks for less than a second unless a peer is silent, and needs root to see all.
pub fn check(expected: &Expectation) -> Vec<Finding> {
    findings(&Snapshot::take(expected), expected)
}

fn findings(machine: &Snapshot, expected: &Expectation) -> Vec<Finding> {
    let run = |(check, judge): (&'static str, Judge)| {
        judge(machine, expected).into_iter().map(move |(problem, remedy)| Finding { check, problem, remedy })
    };
    JUDGES.into_iter().flat_map(run).collect()
}
