//! Ends the pods' processes and their shims, which outlive containerd by design.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{facts::read, preflight::processes::Process};

/// With `all_pods`, also those that have lost their shim and show only by their cgroup.
pub fn end(all_pods: bool) -> Vec<String> {
    // If this whole machine is itself a pod, its cgroups tell nothing.
    let by_cgroup = all_pods && !is_in_pod(1);
    let spared: BTreeSet<_> = Process::lineage().map(|process| process.id).collect();
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        let mut remaining = of_pods(Process::all(), |id| by_cgroup && is_in_pod(id));
        remaining.retain(|process| !spared.contains(&process.id));
        if remaining.is_empty() || Instant::now() > deadline {
            let explain = |process| {
                format!("{process} does not end, perhaps for a dead mount: reboot, and reset again")
            };
            return remaining.iter().map(explain).collect();
        }
        for process in &remaining {
            // Whatever the error, the next round sees whether it is still there.
            let _ = kill(Pid::from_raw(process.id), Signal::SIGKILL);
        }
        thread::sleep(Duration::from_millis(50));
    }
}

fn is_in_pod(id: i32) -> bool {
    read(format!("/proc/{id}/cgroup")).contains("/kubepods")
}

/// saltern's shims, the processes that `in_pod` names, and all that descend from either.
fn of_pods(processes: Vec<Process>, in_pod: impl Fn(i32) -> bool) -> Vec<Process> {
    let is_shim = |process: &Process| process.ours && process.name.starts_with("containerd-shim");
    let (mut found, mut rest): (Vec<_>, Vec<_>) =
        processes.into_iter().partition(|process| is_shim(process) || in_pod(process.id));
    loop {
        let parents: BTreeSet<_> = found.iter().map(|process| process.id).collect();
        found.extend(rest.extract_if(.., |process| parents.contains(&process.parent)));
        if found.len() == parents.len() {
            return found;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_runtimes_containers_are_spared() {
        let processes = [
            (9, 11, "worker", false),
            (10, 1, "containerd-shim", true),
            (11, 10, "nginx", false),
            (20, 1, "containerd-shim", false),
            (21, 20, "postgres", false),
            (30, 1, "orphan", false),
            (40, 1, "saltern", true),
        ];
        let processes = processes.map(|(id, parent, name, ours)| Process {
            id,
            parent,
            name: name.into(),
            ours,
            ..Process::default()
        });
        let ids: BTreeSet<_> =
            of_pods(processes.into(), |id| id == 30).iter().map(|process| process.id).collect();
        assert_eq!(ids, [9, 10, 11, 30].into());
    }
}
