//! Policies that a cluster has accepted and ignored begin to be enforced only once the operator has agreed.

use saltern_model::Plan;
use saltern_pillar::config::Config;

use crate::{
    clients::kube::{Kube, objects, workloads},
    error::Result,
    ledger::Ledger,
};

/// The built-in state that lets nodes read policies, and so has them begin.
const STATE: &str = "Nodes enforce NetworkPolicy";
const BINDING: &str = "rbac.authorization.k8s.io ClusterRoleBinding saltern:network-policy";

pub fn would_begin(ledger: &Ledger, config: &Config) -> Result<bool> {
    Ok(config.networks.policy && !objects::has_applied(&*ledger.store, BINDING)?)
}

/// Those that applying the objects of `config` would begin to enforce.
pub async fn unenforced(ledger: &Ledger, kube: &Kube, config: &Config) -> Result<Vec<String>> {
    if would_begin(ledger, config)? { workloads::policies(kube).await } else { Ok(Vec::new()) }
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
