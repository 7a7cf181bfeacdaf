//! The operator's objects that a renumbering would break, or that would break it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    core::v1::{Namespace, PersistentVolume, Pod},
    networking::v1::NetworkPolicy,
};
use saltern_model::NodeName;
use saltern_pillar::{
    renumber::Renumbering,
    subnet::{family, of_family, overlap},
};
use serde::Deserialize;
use serde_json::Value;

use super::{addresses::Service, full_name, items, parsed, text};
use crate::{clients::kube::Kube, error::Result};

/// Why some of these Services cannot be moved: a webhook that is asked about its own Service would be out of
/// reach just when it must let that come back.
pub async fn webhooks(kube: &Kube, moving: &[&Service]) -> Result<Vec<String>> {
    let mut configurations: Vec<Value> = kube.all::<ValidatingWebhookConfiguration>().list("").await?;
    configurations.extend(kube.all::<MutatingWebhookConfiguration>().list::<Value>("").await?);
    let mut reasons = Vec::new();
    for configuration in &configurations {
        for webhook in items(&configuration["webhooks"]) {
            let own = &webhook["clientConfig"]["service"];
            let is_own = |it: &&&Service| own["namespace"] == it.namespace() && own["name"] == it.name();
            let Some(service) = moving.iter().find(is_own) else { continue };
            let namespace: Value =
                kube.all::<Namespace>().get(service.namespace()).await?.unwrap_or_default();
            if guards(webhook, service, &namespace) {
                reasons.push(format!(
                    "the webhook {} of {} must admit changes to its own Service {}, and cannot be reached while \
                     that moves: leave {} out with its namespaceSelector, or set its failurePolicy to Ignore",
                    text(&webhook["name"]),
                    text(&configuration["metadata"]["name"]),
                    service.full_name(),
                    service.namespace()
                ));
            }
        }
    }
    Ok(reasons)
}

pub(super) fn guards(webhook: &Value, service: &Service, namespace: &Value) -> bool {
    let has = |list: &Value, wanted: &[&str]| items(list).any(|it| wanted.contains(&text(it)));
    let applies = |rule: &Value| {
        has(&rule["apiGroups"], &["", "*"])
            && has(&rule["resources"], &["services", "*", "*/*"])
            && has(&rule["operations"], &["CREATE", "UPDATE", "*"])
            && rule["scope"] != "Cluster"
    };
    webhook["failurePolicy"] != "Ignore"
        && items(&webhook["rules"]).any(applies)
        && selects(&webhook["namespaceSelector"], namespace)
        && selects(&webhook["objectSelector"], &service.0)
}

fn selects(selector: &Value, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    let holds = |term: &Value| {
        let value = &labels[text(&term["key"])];
        match text(&term["operator"]) {
            "In" => items(&term["values"]).any(|it| it == value),
            "NotIn" => items(&term["values"]).all(|it| it != value),
            "Exists" => !value.is_null(),
            _ => value.is_null(),
        }
    };
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).all(holds)
}

/// The NetworkPolicies that will mean other pods than they do now, each with the range that it names.
pub async fn policies(kube: &Kube, renumbering: &Renumbering) -> Result<Vec<String>> {
    let all: Vec<Value> = kube.all::<NetworkPolicy>().list("").await?;
    let describe =
        |policy| Some(format!("{}, for {}", full_name(policy), outdated_block(policy, renumbering)?));
    Ok(all.iter().filter_map(describe).collect())
}

pub(super) fn outdated_block(policy: &Value, Renumbering { from, to, .. }: &Renumbering) -> Option<IpNet> {
    let peers = |direction, end| items(&policy["spec"][direction]).flat_map(move |rule| items(&rule[end]));
    let blocks = peers("ingress", "from").chain(peers("egress", "to")).map(|peer| &peer["ipBlock"]);
    let mut named =
        blocks.flat_map(|it| text(&it["cidr"]).parse::<IpNet>().into_iter().chain(parsed(&it["except"])));
    named.find(|block| match [&from.pods, &to.pods].map(|ranges| of_family(ranges, family(*block))) {
        [Some(old), Some(new)] => {
            let has_both = block.contains(&old) && block.contains(&new);
            old != new && !has_both && (overlap(*block, old) || overlap(*block, new))
        }
        _ => false,
    })
}

/// Why the node's Node cannot be made again: Kubernetes would delete the volumes that it owns.
pub async fn owned_volumes(kube: &Kube, names: &[&NodeName]) -> Result<Vec<String>> {
    let describe = |volume: &Value| {
        let mut owners = items(&volume["metadata"]["ownerReferences"]).filter(|it| it["kind"] == "Node");
        let node = owners.find_map(|it| names.iter().find(|name| it["name"] == name.as_str()))?;
        Some(format!(
            "the Node {node} must be made again, and the PersistentVolume {} would be deleted with it: remove that \
             volume's ownerReferences",
            text(&volume["metadata"]["name"])
        ))
    };
    Ok(kube.all::<PersistentVolume>().list::<Value>("").await?.iter().filter_map(describe).collect())
}

/// Why these nodes' pods cannot be restarted where they are: some would end for good.
pub async fn unrestartable(kube: &Kube, names: &[&NodeName]) -> Result<Vec<String>> {
    let pods: Vec<Value> = kube.all::<Pod>().list("spec.restartPolicy=Never,status.phase=Running").await?;
    let theirs = pods.iter().filter(|pod| names.iter().any(|name| pod["spec"]["nodeName"] == name.as_str()));
    let describe = |pod| {
        format!(
            "the pod {} has restartPolicy: Never, so it would fail: wait for it, or add --force",
            full_name(pod)
        )
    };
    Ok(theirs.map(describe).collect())
}

/// The `namespace/name` of each pod that has not finished, by node.
pub async fn pods_by_node(kube: &Kube) -> Result<BTreeMap<String, Vec<String>>> {
    #[derive(Deserialize)]
    struct Brief {
        metadata: Named,
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Named {
        namespace: String,
        name: String,
    }
    #[derive(Deserialize)]
    struct Spec {
        #[serde(default, rename = "nodeName")]
        node: String,
    }
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for pod in kube.all::<Pod>().list::<Brief>("status.phase!=Succeeded,status.phase!=Failed").await? {
        by_node
            .entry(pod.spec.node)
            .or_default()
            .push(format!("{}/{}", pod.metadata.namespace, pod.metadata.name));
    }
    Ok(by_node)
}
