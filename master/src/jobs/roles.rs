//! Changes of who is in etcd and who holds the keys: shown, confirmed, and taken away without the node.

use std::time::Duration;

use saltern_api::RoleChange;
use saltern_model::{NodeName, Role, Roles};
use saltern_pillar::config::Config;
use saltern_wire::protocol::Order;

use super::{converge::Converger, target};
use crate::{
    error::{Result, refuse},
    executor::Task,
    ledger::State,
    revisions::Revision,
};

const TELLING: Duration = Duration::from_secs(2);

/// The roles other than worker that `from` has and `to` lacks.
pub fn lost(from: &Roles, to: &Roles) -> Roles {
    from.difference(to).copied().filter(|role| *role != Role::Worker).collect()
}

/// What `config` would change.
pub fn changes(state: &State, config: &Config) -> Vec<RoleChange> {
    let change = |name: &NodeName| {
        let entry = state.inventory.nodes.get(name)?;
        let wanted = config.roles(name, &entry.granted);
        let (gains, loses) = (lost(wanted, &entry.roles), lost(&entry.roles, wanted));
        (!gains.is_empty() || !loses.is_empty()).then(|| RoleChange { node: name.clone(), gains, loses })
    };
    target::staying(state).filter_map(change).collect()
}

pub fn require_confirmed(state: &State, config: &Config, confirmed: &[RoleChange]) -> Result<()> {
    let unconfirmed =
        changes(state, config).into_iter().filter(|it| it.needs_consent() && !confirmed.contains(it));
    let lines: Vec<_> = unconfirmed.map(|change| change.to_string()).collect();
    if !lines.is_empty() {
        refuse!(
            "{}\nThat has not been confirmed: run `saltern apply` again, and answer or pass --yes",
            lines.join("\n")
        );
    }
    Ok(())
}

/// From here on the master gives the node nothing that goes with those roles, whether or not it answers.
pub async fn revoke(converger: &Converger<'_>, task: Task<'_>, revision: &Revision) -> Result<()> {
    let (services, name) = (converger.services, task.name()?);
    let mut taken = Roles::new();
    services.ledger.write().update_node(name, |entry, record| {
        let wanted = revision.config.roles(name, &entry.granted).clone();
        taken = lost(&entry.roles, &wanted);
        (entry.granted, entry.roles) = (wanted.clone(), wanted);
        (record.revision, record.trial) = (Some(revision.id), None);
        record.refreshes += 1;
    })?;
    converger.release(name).await?;
    // The run of a job that was turned out would hold the new plan up. An older agent cannot be told.
    if let Some(agent) = services.agents.get(name) {
        let _ = agent.ask_within::<()>(&Order::Cancel, TELLING).await;
    }
    exposure(name, &taken).into_iter().for_each(|note| task.step.job.note(note));
    Ok(())
}

/// Which keys a node has seen with these roles, and how to replace them.
pub fn exposure(name: &NodeName, roles: &Roles) -> Option<String> {
    const ROTATE: &str = "`saltern certs rotate ca`, `saltern certs rotate service-account-key` and \
                          `saltern certs rotate encryption-key`";
    let has = |role| roles.contains(&role);
    if has(Role::Master) {
        Some(format!(
            "{name} has seen every key of the cluster, and all of the pillar. If you no longer trust that \
             machine, run {ROTATE}, and change the secrets in your pillar. The CAs of etcd, of the front proxy and \
             of enrollment cannot be rotated: only a new cluster replaces those. It can also open backups that are \
             made with the cluster's own key, so list keys of yours in `backup.recipients`."
        ))
    } else if has(Role::ControlPlane) {
        Some(format!(
            "{name} has seen the service-account key, the key that encrypts Secrets, the key that signs for the \
             CSR API, and an administrator's certificate. If you no longer trust that machine, run {ROTATE}. Its \
             client certificate for etcd works until it expires, so keep it away from port 2379."
        ))
    } else {
        has(Role::Etcd).then(|| {
            format!(
                "{name} has held all of etcd's data, with Secrets encrypted. Its certificates for etcd work until \
                 they expire: if you no longer trust that machine, keep it away from ports 2379 and 2380."
            )
        })
    }
}
