use futures::future::BoxFuture;

use crate::{clients::helm::Helm, error::Result};

/// What Helm's states need of the job that applies the plan. It holds the objects' lock when it begins.
pub trait Caller: Sync {
    fn helm(&self) -> BoxFuture<'_, Result<Helm>>;
    fn unlock(&self);
    fn lock(&self) -> BoxFuture<'_, Result<()>>;
    /// Tells the operator what takes so long.
    fn running(&self, what: String);
    fn cancelled(&self) -> BoxFuture<'_, ()>;
}
