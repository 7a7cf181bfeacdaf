//! The work that several commands share. It renders each node from the revision that the node has.

use futures::{FutureExt, future::BoxFuture};
use saltern_planner::{Change, Disruption, Effect, Work};
use saltern_wire::protocol::Scope;

use super::{
    cluster::Cluster,
    converge::{Converger, Source},
    membership,
};
use crate::{
    clients::kube::objects::Extent,
    error::Result,
    executor::{Inspection, Performer, Task},
};

impl Performer for Converger<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        match task.work {
            Work::Repair => self.examine(task, Source::Released(Scope::Everything)),
            // These follow a change of the inventory, which a preview has not made.
            Work::UpdateApiServer | Work::StopEtcd if task.is_preview => async move {
                self.node(task)?.agent().await?;
                let is_client =
                    super::target::etcd_clients(&self.services.ledger.read()).contains(task.name()?);
                let disrupts = if is_client { Disruption::API } else { Disruption::empty() };
                Ok(Effect { change: Change::Plan, disrupts, drains: false }.into())
            }
            .boxed(),
            Work::UpdateApiServer => self.inspect_api_server(task).boxed(),
            Work::Refresh | Work::StopEtcd => self.examine(task, Source::Own),
            _ => async move { task.as_declared() }.boxed(),
        }
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        let services = self.services;
        match task.work {
            Work::Repair => self.apply(task, Source::Released(Scope::Everything)),
            Work::UpdateApiServer => self.update_api_server(task).boxed(),
            Work::Refresh | Work::StopEtcd => self.apply(task, Source::Own),
            // The budget's consent was all there was to it.
            Work::CheckRemoval | Work::CheckRejoin => async { Ok(()) }.boxed(),
            Work::AddMember => self.add_member(task, Source::Own),
            Work::RemoveMember => {
                async move { membership::remove_member(&services.ledger, task.step, task.name()?).await }
                    .boxed()
            }
            // The operator's own objects wait for a rollout.
            Work::ApplyObjects => async move {
                let is_upgraded = super::defaults::await_rollout(&services.ledger.read());
                let extent = if is_upgraded { Extent::Removals } else { Extent::BuiltIn };
                Cluster::new(services, task.step).apply_objects(&*self.proved()?, extent).await
            }
            .boxed(),
            Work::PublishName => Cluster::new(services, task.step).publish_name().boxed(),
            _ => async move { task.unknown() }.boxed(),
        }
    }
}

impl Converger<'_> {
    pub fn add_member<'a>(&'a self, task: Task<'a>, source: Source<'a>) -> BoxFuture<'a, Result<()>> {
        async move {
            let node = self.node(task)?;
            membership::add_member(node, || self.force(node, source)).await
        }
        .boxed()
    }
}
