//! How long an agent waits before it dials the master again.

use std::time::Duration;

use quinn::ConnectionError;
use saltern_wire::quic;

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

/// What one of so many agents waits besides, after a connection ended like this. A master that stops
/// closes all at once, and handshakes that it has no time for only add to its work.
pub fn stagger(agents: usize, ended: Option<ConnectionError>) -> Duration {
    let is_closed =
        matches!(ended, Some(ConnectionError::ApplicationClosed(_) | ConnectionError::LocallyClosed));
    quic::round(if is_closed { agents } else { 0 })
        .mul_f64(f64::from(u16::from_be_bytes(saltern_wire::random())) / 65536.0)
}

/// Between three and five quarters of `pause`, so that a fleet does not act in step.
pub fn jittered(pause: Duration) -> Duration {
    let [random] = saltern_wire::random();
    pause.mul_f64(0.75 + f64::from(random) / 512.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_fleet_that_was_sent_away_together_comes_back_over_seconds() {
        let longest = |agents, ended: ConnectionError| {
            (0..200).map(|_| stagger(agents, Some(ended.clone()))).max().unwrap().as_millis()
        };
        assert!((3500..7000).contains(&longest(8000, ConnectionError::LocallyClosed)));
        assert!(longest(5, ConnectionError::LocallyClosed) < 10);
        assert_eq!(longest(8000, ConnectionError::Reset), 0);
    }
}
