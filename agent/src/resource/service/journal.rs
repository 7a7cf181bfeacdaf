//! Finds a unit's own last error in its journal, among systemd's lines and those of later starts.

use crate::{error::Failure, process::Tools};

/// Enough to get past a Go program's stack traces, or its usage text.
const READ: &str = "--lines=2000";
const SHOWN: usize = 12;
const LINE_LENGTH: usize = 600;
/// What a program prints first when it goes on to print pages.
const FIRST_OF_MANY: [&str; 4] =
    ["panic: ", "fatal error: ", "flag provided but not defined", "invalid value "];

/// Says why a unit is no good, with its last words.
pub fn failure(tools: &Tools, unit: &str, why: &str) -> Failure {
    let args = ["--no-pager", "--quiet", "--all", "--output=cat", READ, "--unit", unit];
    let log = tools.run("journalctl", args).unwrap_or_else(|failure| failure.to_string());
    let shown: Vec<_> = last_words(unit, &log).iter().map(|line| format!("{line:.LINE_LENGTH$}")).collect();
    Failure::Failed(format!("{unit} {why}. From `journalctl -u {unit}`:\n{}", shown.join("\n")))
}

/// The end of the last run that exited, or else of the one that is under way.
fn last_words<'a>(unit: &str, log: &'a str) -> Vec<&'a str> {
    let lines: Vec<_> = log.lines().collect();
    let says = |line: &str, what: &str| line.starts_with(unit) && line.contains(what);
    let begins = |line: &&str| {
        says(line, ": Scheduled restart job") || line.starts_with("Starting ") && line.ends_with("...")
    };
    let exit = lines.iter().rposition(|line| says(line, " process exited, code="));
    // A stop that was asked for comes between an exit and the runs that it says nothing of.
    let exit = exit.filter(|&exit| !lines[exit..].iter().any(|line| line.starts_with("Stopped ")));
    // The journal may get a program's last lines after systemd's word of its exit.
    let end =
        exit.and_then(|exit| Some(exit + lines[exit..].iter().position(begins)?)).unwrap_or(lines.len());
    let start = lines[..exit.unwrap_or(end)].iter().rposition(begins).map_or(0, |start| start + 1);
    let mut run = lines[start..end].to_vec();
    if let Some(first) = run.iter().position(|line| FIRST_OF_MANY.iter().any(|it| line.starts_with(it))) {
        return run.into_iter().skip(first).take(SHOWN / 2).collect();
    }
    if !run.iter().all(|line| is_routine(line)) {
        run.retain(|line| !is_routine(line));
    }
    run.split_off(run.len().saturating_sub(SHOWN))
}

/// A line at the level "info" of Kubernetes, etcd or containerd, or one that systemd adds to any exit.
fn is_routine(line: &str) -> bool {
    let is_klog_info = matches!(line.as_bytes(), [b'I', b'0' | b'1', _, _, _, b' ', ..]);
    is_klog_info
        || line.trim().is_empty()
        || ["{\"level\":\"info\"", "Started ", "Failed to start "].iter().any(|it| line.starts_with(it))
        || [" level=info ", ": Failed with result '", ": Consumed "].iter().any(|it| line.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXIT: &str = "web.service: Main process exited, code=exited, status=1/FAILURE";
    const AGAIN: &str = "web.service: Scheduled restart job, restart counter is at 2.\nStarting web...";

    #[test]
    fn the_error_is_found_behind_the_lines_of_the_next_start() {
        let chatter = "I1230 11:00:00.000000 7 server.go:1] \"Starting\"\n".repeat(50);
        let log = format!(
            "older\n{EXIT}\n{AGAIN}\nE1230 bad checkpoint\n{chatter}{EXIT}\nlate\n{AGAIN}\n{chatter}W1230 new"
        );
        assert_eq!(last_words("web.service", &log), ["E1230 bad checkpoint", EXIT, "late"]);
    }

    #[test]
    fn a_panic_is_shown_from_its_first_line() {
        let log = format!("{AGAIN}\npanic: no such page\n{}{EXIT}", "goroutine 1 [running]:\n".repeat(500));
        assert_eq!(last_words("web", &log)[0], "panic: no such page");
    }

    #[test]
    fn a_unit_that_hangs_shows_its_present_run() {
        let log = format!("mended since\n{EXIT}\nStopped web.\nStarting web...\nwaiting for a quorum");
        assert_eq!(last_words("web", &log), ["waiting for a quorum"]);
        assert_eq!(last_words("web", ""), [""; 0]);
    }
}
