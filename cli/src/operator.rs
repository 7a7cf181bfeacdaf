//! The person at the terminal, as bootstrap, join, restore and reset see them.

use std::{
    fmt::Display,
    io::{IsTerminal, stdin},
};

use futures::{Stream, TryStreamExt};
use saltern_setup::{Error, Operator, Result};
use saltern_wire::job::Event;

use crate::{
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
        consequences.iter().for_each(output::remark);
        if !stdin().is_terminal() {
            return Err(Error::Usage(
                "nothing was changed: confirm this on a terminal, or pass --yes".into(),
            ));
        }
        output::remark("Type yes to go on:");
        match stdin().lines().next() {
            Some(Ok(answer)) if answer.trim().eq_ignore_ascii_case("yes") => Ok(()),
            _ => Err(Error::Failed("nothing was changed".into())),
        }
    }
}

/// Gives back the error that went into the display.
fn typed(error: anyhow::Error) -> Error {
    error.downcast().unwrap_or_else(|other| Error::Failed(format!("{other:#}")))
}
