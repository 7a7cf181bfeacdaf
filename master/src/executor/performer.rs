//! What a command supplies: the work for one node, or for the cluster.

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use saltern_model::NodeName;
use saltern_pillar::config::Config;
use saltern_planner::{Effect, Work};

use super::step::Step;
use crate::error::{Result, fail};

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub work: Work,
    pub node: Option<&'a NodeName>,
    pub step: &'a Step,
    /// All that the work may do.
    pub allowed: Effect,
    /// In a preview, every task is inspected and none is performed.
    pub is_preview: bool,
}

impl<'a> Task<'a> {
    pub fn name(self) -> Result<&'a NodeName> {
        match self.node {
            Some(name) => Ok(name),
            None => fail!("a bug in saltern: {:?} has no node", self.work),
        }
    }

    /// What the work does to any node.
    pub fn as_declared(self) -> Result<Inspection> {
        Ok(self.work.effect().unwrap_or_default().into())
    }

    pub fn unknown<T>(self) -> Result<T> {
        fail!("a bug in saltern: this job cannot do {:?}", self.work)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Inspection {
    pub effect: Effect,
    /// After this long, the work no longer waits its turn among the kubelets.
    pub hurry_after: Option<Duration>,
}

impl From<Effect> for Inspection {
    fn from(effect: Effect) -> Self {
        Self { effect, hurry_after: None }
    }
}

pub trait Performer: Sync {
    /// Finds what the work would do, and changes nothing. In a preview it also shows what it finds.
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move { task.as_declared() }.boxed()
    }

    /// Fails with [`Error::Replan`](crate::Error::Replan) rather than do more than is allowed.
    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>>;

    /// For work whose effect says that it drains.
    fn drain<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move { task.unknown() }.boxed()
    }

    /// The config that a run would put in force before its first step, if it has one of its own.
    fn config(&self) -> Option<&Config> {
        None
    }

    /// Called now and then while no step has ended for some seconds.
    fn stalled(&self, _: &saltern_planner::Job) {}
}
