//! Tells a unit that stays up from one that starts, says that it is ready, and exits again and again.

use std::{
    thread,
    time::{Duration, Instant},
};

use nix::time::ClockId;

use super::{
    journal,
    systemd::{Status, show},
};
use crate::{cancel::Cancellation, error::Failure, process::Tools};

const PROPERTIES: &[&str] = &["ActiveState", "SubState", "NRestarts", "ActiveEnterTimestampMonotonic"];
/// One or two may come of waiting for another unit.
const EXITS: u32 = 3;
/// How long a unit must stay up after a start, and after systemd has had to restart it.
const STEADY: Duration = Duration::from_millis(1500);
const STEADY_AGAIN: Duration = Duration::from_secs(5);
/// A unit that has neither stayed up nor exited enough by then is left to the health checks.
const PATIENCE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, PartialEq, Eq)]
enum Diagnosis {
    /// Also a unit that is stopped, or still in its first start: others wait for those.
    NoCrashLoop,
    Unsure,
    CrashLoop,
}

/// Each of these units that keeps exiting, with its error. It returns at once unless one has just started.
pub fn find(tools: &Tools, units: Vec<String>, cancellation: &Cancellation) -> Vec<(String, Failure)> {
    let mut watched: Vec<_> = units.into_iter().map(|unit| (unit, u32::MAX)).collect();
    let (began, mut found) = (Instant::now(), Vec::new());
    while !watched.is_empty() && began.elapsed() < PATIENCE && !cancellation.is_cancelled() {
        let Some((statuses, now)) = look(tools, watched.iter().map(|(unit, _)| unit.as_str())) else { break };
        let mut statuses = statuses.into_iter();
        watched.retain_mut(|(unit, restarts_before)| {
            let Some(status) = statuses.next() else { return false };
            *restarts_before = status.restarts().min(*restarts_before);
            let diagnosis = judge(&status, *restarts_before, now);
            if diagnosis == Diagnosis::CrashLoop {
                found.push((unit.clone(), journal::failure(tools, unit, "keeps exiting")));
            }
            diagnosis == Diagnosis::Unsure
        });
        if !watched.is_empty() {
            thread::sleep(LOOK_EVERY);
        }
    }
    found
}

/// Whether one look shows that each of them has been up for long enough.
pub fn are_steady(tools: &Tools, units: &[String]) -> bool {
    look(tools, units.iter().map(String::as_str)).is_some_and(|(statuses, now)| {
        let is_steady =
            |it: &Status| it.is_running() && judge(it, it.restarts(), now) == Diagnosis::NoCrashLoop;
        statuses.len() == units.len() && statuses.iter().all(is_steady)
    })
}

/// With the time by systemd's clock.
fn look<'a>(tools: &Tools, units: impl Iterator<Item = &'a str>) -> Option<(Vec<Status>, Duration)> {
    let said = show(tools, PROPERTIES, &Vec::from_iter(units)).ok()?;
    let now = ClockId::CLOCK_MONOTONIC.now().map_or(Duration::MAX, Duration::from);
    Some((said.into_iter().map(Status).collect(), now))
}

fn judge(status: &Status, restarts_before: u32, now: Duration) -> Diagnosis {
    let is_waiting = status.get("SubState").starts_with("auto-restart");
    let started = Duration::from_micros(status.get("ActiveEnterTimestampMonotonic").parse().unwrap_or(0));
    let steady = if status.restarts() == 0 { STEADY } else { STEADY_AGAIN };
    let exits = status.restarts() - restarts_before + u32::from(is_waiting);
    if exits >= EXITS {
        Diagnosis::CrashLoop
    } else if status.is_running() {
        if now.saturating_sub(started) < steady { Diagnosis::Unsure } else { Diagnosis::NoCrashLoop }
    } else if is_waiting || status.restarts() > 0 && !status.is_stopped() {
        Diagnosis::Unsure
    } else {
        Diagnosis::NoCrashLoop
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Diagnosis::*, *};
    use crate::resource::fixture::{Build, Machine, plan, state};

    #[test]
    fn two_exits_are_waited_out_and_a_third_is_a_crash_loop() {
        let diagnosis = |state: &str, restarts: u32, before, seconds_up: u64| {
            let (state, detail) = state.split_once(' ').unwrap();
            let shown = format!(
                "ActiveState={state}\nSubState={detail}\nNRestarts={restarts}\nActiveEnterTimestampMonotonic=9000000"
            );
            judge(&Status(shown), before, Duration::from_secs(9 + seconds_up))
        };
        assert_eq!(diagnosis("active running", 0, 0, 1), Unsure);
        assert_eq!(diagnosis("active running", 0, 0, 2), NoCrashLoop);
        assert_eq!(diagnosis("activating auto-restart", 1, 0, 9), Unsure);
        assert_eq!(diagnosis("active running", 2, 0, 2), Unsure);
        assert_eq!(diagnosis("active running", 2, 0, 5), NoCrashLoop);
        assert_eq!(diagnosis("activating auto-restart", 2, 0, 9), CrashLoop);
        // Exits from before the look began may have had a cause that is mended.
        assert_eq!(diagnosis("activating auto-restart", 40, 40, 9), Unsure);
        assert_eq!(diagnosis("active running", 43, 40, 0), CrashLoop);
        assert_eq!(diagnosis("activating start", 0, 0, 9), NoCrashLoop);
        assert_eq!(diagnosis("inactive dead", 1, 1, 9), NoCrashLoop);
    }

    #[test]
    fn a_component_that_exits_after_saying_that_it_is_ready_fails_its_state() {
        let machine = Machine::new();
        let script = "[ $1 = is-active ] && echo active && exit
            echo >> looks
            printf 'ActiveState=activating\\nSubState=auto-restart\\nNRestarts=%s' $(wc -l < looks)";
        machine.program("systemctl", script);
        let report = machine.apply(&plan([state("service.running", "kubelet", json!({})).builtin()]));
        let comment = &report.failures().next().unwrap().comment;
        assert!(comment.contains("keeps exiting") && comment.contains("the last words"), "{comment}");
    }
}
