//! Pauses for threads that block.

use std::{thread::sleep, time::Duration};

/// A user's number of seconds, kept between none and a year.
pub fn seconds(count: f64) -> Duration {
    Duration::try_from_secs_f64(count.min(365.0 * 86_400.0)).unwrap_or_default()
}

/// The pauses between looks at something that is not there yet.
pub struct PollDelay {
    next: Duration,
    longest: Duration,
}

impl PollDelay {
    pub fn up_to(milliseconds: u64) -> Self {
        Self { next: Duration::from_millis(25), longest: Duration::from_millis(milliseconds) }
    }

    pub fn pause(&mut self) {
        sleep(self.next);
        self.next = self.longest.min(self.next * 5 / 4);
    }
}
