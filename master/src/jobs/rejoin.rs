//! Giving an etcd member a fresh copy of the data: `node rejoin`, and the same unasked after a restore.

use std::sync::Arc;

use saltern_api::{JobKind, Rejoin};
use saltern_model::{NodeName, Role};
use saltern_planner::requests;

use super::{converge::Converger, services::Services, target};
use crate::{
    error::{Result, refuse},
    executor::{Job, Spec},
};

pub fn start(services: &Arc<Services>, user: &str, Rejoin { name, preview }: Rejoin) -> Result<Arc<Job>> {
    if !services.ledger.read().node(&name)?.0.roles.contains(&Role::Etcd) {
        refuse!("{name} does not have the etcd role");
    }
    if services.ledger.read().node(&name)?.0.is_kubeadms() {
        refuse!(
            "kubeadm still has {name}: mend its etcd as kubeadm's docs say, or remove the node and join it again"
        );
    }
    services.start(
        Spec::command(JobKind::Rejoin, format!("rejoin {name}"), user, preview),
        |services, job| async move {
            let Some(_lock) = services.executor.locks.cluster(&job).await else { return Ok(()) };
            // A node that cannot come back is not taken out.
            services.agents.wait_for(&name, std::time::Duration::from_secs(3)).await?;
            rejoin(&services, &job, &name).await
        },
    )
}

/// For a former member that is back after a restore. Like a join, it does not wait for other jobs.
pub fn unattended(services: &Arc<Services>, name: &NodeName) -> Result<Arc<Job>> {
    let spec = Spec::unattended(
        JobKind::Rejoin,
        format!("take {name} back"),
        target::machine(&services.ledger, name)?,
    );
    let name = name.clone();
    services.start(spec, |services, job| async move { rejoin(&services, &job, &name).await })
}

async fn rejoin(services: &Services, job: &Arc<Job>, name: &NodeName) -> Result<()> {
    let request = {
        let state = services.ledger.read();
        requests::rejoin(name, state.node(name)?.0.etcd != Default::default(), &target::etcd_clients(&state))
    };
    services.executor.execute(job, request, &Converger::new(services)).await.map(drop)
}
