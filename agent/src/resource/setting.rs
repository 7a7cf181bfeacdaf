//! What a resource knows of the run that it is part of.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    thread::sleep,
    time::Duration,
};

use saltern_model::{Plan, Redactor, State};

use super::{Tools, image::FirstLook, service::systemd::Systemd};
use crate::cancel::Cancellation;

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub state: &'a State,
    pub plan: &'a Plan,
    pub shared: &'a Shared,
    /// Something that the state watches has changed, or its unit is owed a restart.
    pub triggered: bool,
    pub spare_gated: bool,
}

/// What all states of one run have in common.
pub struct Shared {
    pub redactor: Redactor,
    pub tools: Tools,
    pub cancellation: Cancellation,
    pub systemd: Systemd,
    pub images: FirstLook,
    /// Held while using the package manager: whether its lists have been refreshed in this run.
    pub packages: Mutex<bool>,
}

impl Shared {
    pub fn new(plan: &Plan, tools: Tools, cancellation: Cancellation) -> Self {
        let systemd = Systemd::new(plan, tools.clone());
        Self {
            redactor: Redactor::new(&plan.secrets),
            tools,
            cancellation,
            systemd,
            images: FirstLook::default(),
            packages: Mutex::default(),
        }
    }
}

/// A panic fails the state in which it happened, and must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A user's number of seconds, kept between none and a year.
pub fn seconds(count: f64) -> Duration {
    Duration::try_from_secs_f64(count.min(365.0 * 86_400.0)).unwrap_or_default()
}

/// The pauses between looks at something that is not there yet.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(milliseconds: u64) -> Self {
        Self { next: Duration::from_millis(25), longest: Duration::from_millis(milliseconds) }
    }

    pub fn pause(&mut self) {
        sleep(self.next);
        self.next = self.longest.min(self.next * 5 / 4);
    }
}
