//! Decides the next step of every job. It has no I/O, clock or async runtime.
//!
//! A command is a [`Request`]: stages of [`Work`], which [`requests`] puts together. An executor takes a
//! [`Snapshot`] of the cluster, asks [`next`], carries the steps out, tells the [`Job`] how they went, and
//! asks again. A [`preview`] runs the same loop against a simulated cluster.

mod budget;
mod effect;
mod job;
mod next;
mod preview;
pub mod renumber;
mod request;
pub mod requests;
mod snapshot;
mod work;

pub use budget::Reason;
pub use effect::{Change, Disruption, Effect};
pub use job::{Action, Job, Needs, Outcome, Step, Task, TaskId};
pub use next::{Decision, next};
pub use preview::{Forecast, preview};
pub use request::{Request, Stage, StageId, Tolerance};
pub use snapshot::{Claim, Health, JobId, Member, Snapshot, Unavailable};
pub use work::Work;
