//! Policies that a cluster has accepted and ignored begin to be enforced only once the operator has agreed.

use saltern_api::Rollout;
use saltern_model::{Plan, Role};
use saltern_pillar::config::Config;

use super::{services::Services, target};
use crate::{
    clients::kube::{Kube, objects, workloads},
    error::Result,
    ledger::Ledger,
};

/// The built-in state that lets nodes read policies, and so has them begin.
const STATE: &str = "Nodes enforce NetworkPolicy";
const BINDING: &str = "rbac.authorization.k8s.io ClusterRoleBinding saltern:network-policy";

fn would_begin(ledger: &Ledger, config: &Config) -> Result<bool> {
    Ok(config.networks.policy && !objects::has_applied(&*ledger.store, BINDING)?)
}

/// Those that applying the objects of `config` would begin to enforce.
pub async fn unenforced(ledger: &Ledger, kube: &Kube, config: &Config) -> Result<Vec<String>> {
    if would_begin(ledger, config)? { workloads::policies(kube).await } else { Ok(Vec::new()) }
}

/// Likewise, for a rollout that has yet to start. With the API down there are none, and [`withhold`] applies.
pub async fn ahead_of(services: &Services, asked: &Rollout) -> Result<Vec<String>> {
    let Services { ledger, revisions, .. } = services;
    let config = match &asked.proposal {
        Some(proposal) => super::config::check(services, proposal)?,
        None => ledger.read().config.clone(),
    };
    if !would_begin(ledger, &config)? {
        return Ok(Vec::new());
    }
    let names = target::select(ledger, revisions, &asked.target)?;
    let has_objects = ledger.read().with_role(Role::Master).any(|(name, _)| names.contains(name));
    match Kube::connect(ledger).await {
        Ok(kube) if has_objects => workloads::policies(&kube).await,
        _ => Ok(Vec::new()),
    }
}

/// Takes out of the cluster-wide plan what would have nodes begin.
pub fn withhold(plan: &mut Plan) {
    for state in plan.states.iter_mut().filter(|state| state.origin.builtin && state.id == STATE) {
        state.args.insert("objects".into(), serde_json::Value::Array(Vec::new()));
    }
}

pub fn reminder(policies: &[String]) -> Option<String> {
    (!policies.is_empty()).then(|| {
        format!(
            "These NetworkPolicies are not enforced yet. `saltern highstate` asks, and then enforces them:\n  {}",
            policies.join("\n  ")
        )
    })
}
