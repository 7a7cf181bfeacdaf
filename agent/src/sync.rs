//! Locks that survive a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic fails the state in which it happened, and must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
