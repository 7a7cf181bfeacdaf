//! Slow questions that are asked as a run begins, side by side, since most runs change nothing.

use std::{
    sync::Mutex,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::sync::lock;

/// How long an answer is good for while the run changes nothing.
pub const FRESH: Duration = Duration::from_secs(2);

pub struct Early<T>(Mutex<Option<(Instant, JoinHandle<T>)>>);

impl<T> Default for Early<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Send + 'static> Early<T> {
    /// The question must end by itself, since a run that has no use for the answer does not wait for it.
    pub fn ask(&self, question: impl FnOnce() -> T + Send + 'static) {
        *lock(&self.0) = thread::Builder::new().spawn(question).ok().map(|asking| (Instant::now(), asking));
    }

    /// The answer serves once, and not at all after the run has changed anything.
    pub fn take(&self, has_changed: impl Fn() -> bool) -> Option<T> {
        let (_, asking) =
            lock(&self.0).take().filter(|(asked, _)| asked.elapsed() < FRESH && !has_changed())?;
        asking.join().ok().filter(|_| !has_changed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_serves_once_and_not_after_a_change() {
        let early = Early::default();
        early.ask(|| 1);
        assert_eq!([early.take(|| false), early.take(|| false)], [Some(1), None]);
        early.ask(|| 2);
        assert_eq!([early.take(|| true), early.take(|| false)], [None, None]);
    }
}
