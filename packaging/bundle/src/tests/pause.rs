use std::{
    fs,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use crate::{Arch, pause};

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn pause_reaps_children_and_leaves_on_sigterm() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("code"), pause::program(Arch::HOST)).unwrap();
    // The shell makes the executable: one that this process wrote could be held open by another
    // test's fork. It then becomes pause, which so inherits a child.
    let script = "install code pause; sleep 60 & echo $! >child; exec ./pause";
    let mut pause = Command::new("sh").args(["-c", script]).current_dir(&folder).spawn().unwrap();
    let pid = pause.id().to_string();
    let terminate = |pid: &str| Command::new("sh").args(["-c", "kill $0", pid]).status().unwrap().success();

    let status = || fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    eventually("pause slept", || ["Name:\tpause", "(sleeping)"].iter().all(|line| status().contains(line)));
    let child = fs::read_to_string(folder.path().join("child")).unwrap();
    assert!(terminate(child.trim()));
    eventually("the child was reaped", || !fs::exists(format!("/proc/{}", child.trim())).unwrap());
    assert!(pause.try_wait().unwrap().is_none());

    assert!(terminate(&pid));
    assert_eq!(pause.wait().unwrap().code(), Some(0));
}
