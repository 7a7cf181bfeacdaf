use std::fmt::Display;

use futures::Stream;
use saltern_wire::job::Event;

use crate::Result;

/// Whoever typed the command: they are shown its progress, and asked its questions.
pub trait Operator: Sync {
    /// Runs one step of the command.
    fn step<T>(&self, title: &str, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>>;

    /// Shows a job of the master until it ends, and says whether it succeeded.
    fn follow(&self, events: impl Stream<Item = Result<Event>>) -> impl Future<Output = Result<bool>>;

    /// A line of the result.
    fn say(&self, line: impl Display);

    /// A line beside the result.
    fn remark(&self, line: impl Display);

    /// Fails unless the operator accepts these consequences.
    fn confirm(&self, consequences: &[&str]) -> Result<()>;
}
