//! The person at the terminal, as bootstrap, join, restore and reset see them.

use std::fmt::Display;

use futures::{Stream, TryStreamExt};
use saltern_setup::{Error, Operator, Result};
use saltern_wire::job::Event;

use crate::{
    confirm::confirm,
    display::{job, progress},
    output,
};

#[derive(Default)]
pub struct Terminal {
    /// `--yes` was given.
    pub has_agreed: bool,
}

impl Operator for Terminal {
    async fn step<T>(&self, title: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        progress::step(title, async { Ok(work.await?) }).await.map_err(typed)
    }

    async fn follow(&self, events: impl Stream<Item = Result<Event>>) -> Result<bool> {
        job::follow(events.err_into(), false).await.map(|account| account.succeeded).map_err(typed)
    }

    fn say(&self, line: impl Display) {
        output::say(line);
    }

    fn remark(&self, line: impl Display) {
        output::remark(line);
    }

    fn confirm(&self, consequences: &[&str]) -> Result<()> {
        if self.has_agreed {
            return Ok(());
        }
        confirm(consequences, None).map_err(typed)
    }
}

/// Gives back the error that went into the display.
fn typed(error: anyhow::Error) -> Error {
    error.downcast().unwrap_or_else(|other| match other.is::<output::Usage>() {
        true => Error::Usage(other.to_string()),
        false => Error::Failed(format!("{other:#}")),
    })
}
