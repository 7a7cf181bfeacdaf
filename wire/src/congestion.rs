//! Cubic, with a floor under its window.
//!
//! Cubic takes every loss for congestion. On a link that drops packets for another reason it sinks to
//! two packets at a time, each loss then costs a time-out, and a bundle takes many minutes.

use std::{any::Any, sync::Arc, time::Instant};

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;

/// Enough in flight for a loss to show by the packets after it, and half a second of 1 Mbit/s.
const FLOOR: u64 = 64 << 10;

pub struct Factory;

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(Floored(Arc::new(CubicConfig::default()).build(now, mtu)))
    }
}

struct Floored(Box<dyn Controller>);

impl Controller for Floored {
    fn window(&self) -> u64 {
        self.0.window().max(FLOOR)
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool, rtt: &RttEstimator) {
        self.0.on_ack(now, sent, bytes, app_limited, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_persistent: bool, lost_bytes: u64) {
        self.0.on_congestion_event(now, sent, is_persistent, lost_bytes);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.0.on_mtu_update(mtu);
    }

    fn initial_window(&self) -> u64 {
        self.0.initial_window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self(self.0.clone_box()))
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn no_run_of_losses_takes_the_window_below_the_floor() {
        let began = Instant::now();
        let mut controller = Arc::new(Factory).build(began, 1200);
        for now in (1..50).map(|seconds| began + Duration::from_secs(seconds)) {
            controller.on_congestion_event(now, now, true, 1200);
        }
        assert_eq!(controller.clone_box().window(), FLOOR);
    }
}
