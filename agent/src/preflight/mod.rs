//! Whether this machine can become the node that it is meant to be. Nothing here leaves a change behind.

mod addresses;
mod firewall;
mod folders;
mod judge;
pub(crate) mod kernel;
mod leftovers;
mod listeners;
mod obstacles;
pub(crate) mod processes;
mod snapshot;
pub mod ssh;
#[cfg(test)]
mod tests;

use std::{io, net::SocketAddr, thread};

pub use listeners::Listeners;
pub use saltern_model::Expectation;
pub use snapshot::rejecting;

use ipnet::IpNet;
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

/// The check of the ways between nodes.
pub const PEERS: &str = "peers";

const JUDGES: [(&str, Judge); 21] = [
    ("routes", judge::routes),
    ("ports", judge::ports),
    (PEERS, judge::peers),
    ("firewall", judge::firewall),
    ("addresses", judge::addresses),
    ("accept-ra", judge::accept_ra),
    ("runtime", judge::runtime),
    ("leftovers", judge::leftovers),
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

/// Every finding at once. Blocks for less than a second unless packets are dropped, and needs root.
/// With `has_plan`, saltern has begun to set the host up.
pub fn check(expected: &Expectation, has_plan: bool) -> Vec<Finding> {
    findings(&Snapshot::with_trials(expected, has_plan), expected)
}

/// For a node that is to take on these ranges: the name of each check that fails, with its problem and remedy.
pub fn check_ranges(pods: Vec<IpNet>, services: Vec<IpNet>) -> Vec<(&'static str, String, String)> {
    let expected = Expectation { pods, services, ..Expectation::default() };
    let found = findings(&Snapshot::take(&expected), &expected).into_iter();
    let of_ranges = found.filter(|it| ["routes", "accept-ra"].contains(&it.check));
    of_ranges.map(|it| (it.check, it.problem, it.remedy)).collect()
}

/// The findings for this host's ports that the master cannot reach, and for servers that refuse only this host.
pub fn between_nodes(closed: &[(u16, String)], rejecting: &[SocketAddr]) -> Vec<Finding> {
    let verdict = judge::with_master(closed, rejecting).into_iter();
    verdict.map(|(problem, remedy)| Finding { check: PEERS, problem, remedy }).collect()
}

/// For work that moves its thread to other namespaces.
fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        thread::Builder::new()
            .spawn_scoped(scope, work)?
            .join()
            .map_err(|_| io::Error::other("it panicked"))?
    })
}

fn findings(machine: &Snapshot, expected: &Expectation) -> Vec<Finding> {
    let run = |(check, judge): (&'static str, Judge)| {
        judge(machine, expected).into_iter().map(move |(problem, remedy)| Finding { check, problem, remedy })
    };
    JUDGES.into_iter().flat_map(run).collect()
}
