//! How long an agent waits before it dials the master again.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Backoff {
    pause: Duration,
}

impl Backoff {
    /// The pause after a try that lasted this long. One that lasted well starts the pauses afresh.
    pub fn after(&mut self, lasted: Duration) -> Duration {
        self.pause = if lasted > LONGEST * 2 { FIRST } else { (self.pause * 2).clamp(FIRST, LONGEST) };
        jittered(self.pause)
    }
}

/// Between three and five quarters of `pause`, so that a fleet does not act in step.
pub fn jittered(pause: Duration) -> Duration {
    let [random] = saltern_wire::random();
    pause.mul_f64(0.75 + f64::from(random) / 512.0)
}
