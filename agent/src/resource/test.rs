//! `test.*`: states with a given result, for trying out requisites.

use saltern_model::{Changes, action::Text};

use super::{Resource, Setting, change};
use crate::{
    error::{Failure, Result},
    host::{Host, WriteAccess},
};

pub struct TestState {
    succeeds: bool,
    changes: bool,
    comment: Option<String>,
}

impl TestState {
    /// As in Salt, one without changes of its own reacts to a watch by succeeding with some.
    pub fn new(succeeds: bool, changes: bool, comment: Option<Text>, setting: Setting) -> Self {
        let reacts = setting.triggered && !changes;
        Self { succeeds: succeeds || reacts, changes: changes || reacts, comment: comment.map(|text| text.0) }
    }

    fn reason(&self) -> String {
        self.comment.clone().unwrap_or("failed, as asked".into())
    }
}

impl Resource for TestState {
    fn observe(&self, _: &Host) -> Result<Changes> {
        match (self.succeeds, self.changes) {
            (_, true) => Ok(change("testing", "pretended to change")),
            (true, false) => Ok(Changes::new()),
            (false, false) => Err(Failure::Failed(self.reason())),
        }
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        if self.succeeds {
            Ok(found)
        } else {
            Err(Failure::FailedAfter { reason: self.reason(), changes: found.into() })
        }
    }

    fn note(&self, _: &Host) -> Option<String> {
        self.comment.clone()
    }
}
