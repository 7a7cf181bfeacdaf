//! Asking work that blocks a thread to stop at its next safe point.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

/// How often a wait looks whether it has been cancelled.
pub const POLL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the job was cancelled")]
pub struct Cancelled;

/// Clones are cancelled together. It holds its ancestors' flags, then its own.
#[derive(Debug, Clone)]
pub struct Cancellation(Vec<Arc<AtomicBool>>);

impl Cancellation {
    /// For work that nothing can cancel.
    pub const NEVER: Self = Self(Vec::new());

    pub fn root() -> Self {
        Self::NEVER.child()
    }

    /// Cancelled when this one is, and also on its own.
    pub fn child(&self) -> Self {
        Self(self.0.iter().cloned().chain([Arc::default()]).collect())
    }

    pub fn cancel(&self) {
        self.0.last().inspect(|flag| flag.store(true, Ordering::SeqCst));
    }

    pub fn is_possible(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.iter().any(|flag| flag.load(Ordering::SeqCst))
    }

    pub fn check(&self) -> Result<(), Cancelled> {
        if self.is_cancelled() { Err(Cancelled) } else { Ok(()) }
    }

    pub fn sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        let began = Instant::now();
        while let Some(left) = duration.checked_sub(began.elapsed()) {
            self.check()?;
            thread::sleep(left.min(POLL));
        }
        self.check()
    }

    /// Drops `work` if it is cancelled first.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Cancelled> {
        let cancelled = async {
            while !self.is_cancelled() {
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = cancelled => Err(Cancelled),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cancelling_reaches_children_but_not_parents_or_siblings() {
        let parent = Cancellation::root();
        let (first, second) = (parent.child(), parent.child());
        first.cancel();
        assert!(first.is_cancelled() && !second.is_cancelled() && !parent.is_cancelled());
        parent.cancel();
        assert_eq!(second.sleep(Duration::from_secs(3600)), Err(Cancelled));
    }
}
