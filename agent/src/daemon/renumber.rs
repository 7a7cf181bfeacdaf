//! A node's part in a renumbering, beyond running its plan.

use std::{io, process::Command};

use crate::{
    cancel::Cancellation,
    error::{Context, Result},
    home::Home,
    process, tool,
};

const SANDBOXES: &str = r#"labels."io.cri-containerd.kind"==sandbox"#;

/// Restarts the kubelet, which then registers its volume drivers with a Node that was made again, and ends
/// each pod's sandbox. The kubelet stops such a pod's containers within their grace period, and starts the
/// pod afresh. Unlike a deletion through the API, that also works for static pods.
pub fn restart_pods(home: &Home, cancellation: &Cancellation) -> Result<()> {
    let _run_lock = home.lock_unless(cancellation, || {})?;
    process::succeed(Command::new("systemctl").args(["restart", "kubelet"]), None)?;
    end_sandboxes().context("restart the pods")
}

fn end_sandboxes() -> io::Result<()> {
    let ctr = |arguments: &[&str]| tool::run("ctr", ["--namespace", "k8s.io"].iter().chain(arguments));
    let (sandboxes, tasks) = (ctr(&["containers", "list", "--quiet", SANDBOXES])?, ctr(&["tasks", "list"])?);
    for id in sandboxes.lines().filter(|id| is_running(&tasks, id)) {
        // It may have ended by itself meanwhile.
        if let Err(error) = ctr(&["tasks", "kill", "--signal", "SIGKILL", id])
            && is_running(&ctr(&["tasks", "list"])?, id)
        {
            return Err(error);
        }
    }
    Ok(())
}

/// `tasks` has a line for each: its id, its process and its status.
fn is_running(tasks: &str, id: &str) -> bool {
    tasks.lines().any(|line| line.split_whitespace().step_by(2).eq([id, "RUNNING"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_task_that_is_listed_as_running_is() {
        let tasks = "TASK    PID     STATUS    \nabc     71      RUNNING\nab      72      STOPPED\n";
        assert_eq!(["abc", "ab", "a"].map(|id| is_running(tasks, id)), [true, false, false]);
    }
}
