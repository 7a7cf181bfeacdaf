//! A stack for the deepest recursion that the limits allow, whichever thread asks for a plan.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
};

use crate::error::{Error, Result};

pub const BYTES: usize = 64 << 20;

thread_local! {
    static HAS_ENOUGH: Cell<bool> = const { Cell::new(false) };
}

/// For a thread that was started with a stack of [`BYTES`]. Any other starts one for each compilation.
pub fn declare_enough() {
    HAS_ENOUGH.set(true);
}

pub(crate) fn with_enough<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let crashed = |_| Err(Error::new("the compiler crashed: please report this as a bug"));
    if HAS_ENOUGH.get() {
        return catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(crashed);
    }
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(BYTES).spawn_scoped(scope, work);
        let worker = worker.map_err(|error| Error::new(format!("cannot start the compiler: {error}")))?;
        worker.join().unwrap_or_else(crashed)
    })
}
