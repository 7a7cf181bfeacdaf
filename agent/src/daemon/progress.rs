//! Chooses which of a run's events the master is told of at once.
//!
//! The report has every result, and an event for each state would cost a large cluster too much.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use saltern_model::report::Progress;

/// A state is named once it has run for this long.
const SLOW: Duration = Duration::from_secs(1);

/// Changes are only shown as they pass, and nobody reads faster.
const BETWEEN_CHANGES: Duration = Duration::from_millis(50);

/// The states under way that have one ID.
struct Active {
    count: usize,
    since: Instant,
    /// The master has been told that it runs or waits, so it must be told when it ends.
    is_announced: bool,
}

pub struct ProgressFilter {
    sends_changes: bool,
    last_change: Option<Instant>,
    active: BTreeMap<String, Active>,
}

impl ProgressFilter {
    pub fn new(sends_changes: bool) -> Self {
        Self { sends_changes, last_change: None, active: BTreeMap::new() }
    }

    /// Gives the event back if it is to be sent now.
    pub fn accept(&mut self, event: Progress, now: Instant) -> Option<Progress> {
        let new = Active { count: 0, since: now, is_announced: false };
        match &event {
            Progress::Started { id } => {
                self.active.entry(id.clone()).or_insert(new).count += 1;
                None
            }
            Progress::Waiting { id, .. } => {
                self.active.entry(id.clone()).or_insert(new).is_announced = true;
                Some(event)
            }
            Progress::Finished(result) => {
                let active = self.active.remove(&result.id).unwrap_or(new);
                if active.count > 1 {
                    let others = Active { count: active.count - 1, is_announced: false, ..active };
                    self.active.insert(result.id.clone(), others);
                }
                let is_due = self.last_change.is_none_or(|last| now >= last + BETWEEN_CHANGES);
                let is_shown = self.sends_changes && !result.changes.is_empty() && is_due;
                if is_shown {
                    self.last_change = Some(now);
                }
                (active.is_announced || is_shown).then_some(event)
            }
        }
    }

    /// When [`Self::slow`] will next have something to send.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.active.values().filter(|active| !active.is_announced).map(|active| active.since + SLOW).min()
    }

    /// The start of a state that has become slow.
    pub fn slow(&mut self, now: Instant) -> Option<Progress> {
        let (id, active) =
            self.active.iter_mut().find(|(_, active)| !active.is_announced && active.since + SLOW <= now)?;
        active.is_announced = true;
        Some(Progress::Started { id: id.clone() })
    }
}

#[cfg(test)]
mod tests {
    use saltern_model::{Changes, Outcome, State, StateResult};

    use super::*;
    use crate::resource::change;

    fn started(id: &str) -> Progress {
        Progress::Started { id: id.into() }
    }

    fn finished(id: &str, changes: Changes) -> Progress {
        let state = State::implied("cmd", "run", id);
        Progress::Finished(StateResult::of(&state, Outcome::Done, changes, String::new(), Duration::ZERO))
    }

    #[test]
    fn a_slow_state_is_named_once_and_its_end_follows() {
        let (mut filter, now) = (ProgressFilter::new(false), Instant::now());
        for event in [started("quick"), started("slow"), finished("quick", change("a", 1))] {
            assert_eq!(filter.accept(event, now), None);
        }
        assert_eq!((filter.slow(now), filter.next_deadline()), (None, Some(now + SLOW)));
        assert_eq!(filter.slow(now + SLOW), Some(started("slow")));
        assert_eq!((filter.slow(now + 9 * SLOW), filter.next_deadline()), (None, None));
        assert!(filter.accept(finished("slow", Changes::new()), now + 9 * SLOW).is_some());
    }

    #[test]
    fn an_apply_sends_changes_and_the_end_of_a_wait() {
        let (mut filter, now) = (ProgressFilter::new(true), Instant::now());
        let waiting = Progress::Waiting { id: "waits".into(), reason: "not yet".into() };
        for event in [waiting, finished("waits", Changes::new()), finished("changes", change("a", 1))] {
            assert!(filter.accept(event, now).is_some());
        }
        assert_eq!(filter.accept(finished("at once", change("a", 1)), now), None);
        let later = now + BETWEEN_CHANGES;
        assert_eq!(filter.accept(finished("same", Changes::new()), later), None);
        assert!(filter.accept(finished("later", change("a", 1)), later).is_some());
    }

    #[test]
    fn an_id_is_named_again_while_another_of_its_states_runs() {
        let (mut filter, now) = (ProgressFilter::new(true), Instant::now());
        filter.accept(started("both"), now);
        filter.accept(started("both"), now);
        assert!(filter.slow(now + SLOW).is_some());
        assert!(filter.accept(finished("both", Changes::new()), now + SLOW).is_some());
        assert_eq!(filter.slow(now + SLOW), Some(started("both")));
    }
}
