//! An operator who looks only at failures.

use std::{fmt::Display, pin::pin, sync::Mutex};

use futures::{Stream, TryStreamExt};
use saltern_setup::{Error, Operator, Result};
use saltern_wire::job::{Event, Status};

#[derive(Default)]
pub struct Unattended(Mutex<Vec<String>>);

impl Unattended {
    pub fn failures(&self) -> String {
        self.0.lock().unwrap().join("\n")
    }
}

impl Operator for Unattended {
    async fn step<T>(&self, _: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        work.await
    }

    async fn follow(&self, events: impl Stream<Item = Result<Event>>) -> Result<bool> {
        let mut events = pin!(events);
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Step { step, .. } if step.status == Status::Failed => {
                    self.0.lock().unwrap().push(step.detail)
                }
                Event::Ended { succeeded } => return Ok(succeeded),
                _ => {}
            }
        }
        Err(Error::Failed("the job's events ended early".into()))
    }

    fn say(&self, _: impl Display) {}

    fn remark(&self, _: impl Display) {}

    fn confirm(&self, consequences: &[&str]) -> Result<()> {
        Err(Error::Failed(format!("nobody is there to accept {consequences:?}")))
    }
}
