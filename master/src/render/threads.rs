//! Threads with the compiler's stack, which serve one plan after another.

use std::{io, sync::LazyLock, time::Duration};

use saltern_states::stack;
use tokio::runtime::{Builder, Runtime};

use crate::error::{Context, Result, fail};

/// They end before the memory that a job has freed is given back.
const IDLE: Duration = Duration::from_secs(1);

pub async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    static POOL: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        let mut pool = Builder::new_current_thread();
        pool.thread_name("render").thread_keep_alive(IDLE);
        pool.thread_stack_size(stack::BYTES).on_thread_start(stack::declare_enough).build()
    });
    match &*POOL {
        Ok(pool) => pool.spawn_blocking(work).await.context("finish a task")?,
        Err(error) => fail!("cannot start a thread: {error}"),
    }
}
