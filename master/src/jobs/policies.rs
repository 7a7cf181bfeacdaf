//! Policies that a cluster has accepted and ignored begin to be enforced only once the operator has agreed.

use saltern_model::Plan;
use saltern_pillar::config::Config;

use crate::{
    clients::kube::{Kube, objects, workloads},
    error::Result,
    ledger::Ledger,
};

/// It lets nodes read policies, and so has them begin. Its binding has the same name.
const ROLE: &str = "saltern:network-policy";
const SETTINGS: &str = "saltern-addons";

pub fn would_begin(ledger: &Ledger, config: &Config) -> Result<bool> {
    Ok(config.networks.policy
        && !objects::has_applied(
            &*ledger.store,
            &format!("rbac.authorization.k8s.io ClusterRoleBinding {ROLE}"),
        )?)
}

/// Those that applying the objects of `config` would begin to enforce.
pub async fn unenforced(ledger: &Ledger, kube: &Kube, config: &Config) -> Result<Vec<String>> {
    if would_begin(ledger, config)? { workloads::policies(kube).await } else { Ok(Vec::new()) }
}

/// Makes the cluster-wide plan one that enforces nothing. After a restore, some nodes may have begun already.
pub fn withhold(plan: &mut Plan) {
    let built_in = plan.states.iter_mut().filter(|state| state.origin.builtin);
    for objects in built_in.filter_map(|state| state.args.get_mut("objects")?.as_array_mut()) {
        objects.retain(|object| object["metadata"]["name"] != ROLE);
        let settings =
            objects.iter_mut().filter(|it| it["kind"] == "ConfigMap" && it["metadata"]["name"] == SETTINGS);
        settings.for_each(|settings| settings["data"]["policy"] = "false".into());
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
