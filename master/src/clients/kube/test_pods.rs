//! The short-lived objects of a smoke test.
//!
//! A test pod runs the bundle's CoreDNS with no config: every node has that image, and it logs a line and can
//! be run a second time. It meets the `restricted` Pod Security Standard.

use std::{net::IpAddr, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::{
    core::v1::{Event, Pod, Service},
    discovery::v1::EndpointSlice,
    networking::v1::NetworkPolicy,
};
use kube::core::ObjectMeta;
use saltern_model::NodeName;
use saltern_wire::dial::ECHO_PORT;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Kube, collection::Collection, exec};
use crate::error::{Error, Result, fail};

pub const NAMESPACE: &str = "kube-system";
const PREFIX: &str = "saltern-validate-";
/// Its value is the test's id.
const TEST: &str = "saltern.io/validate";
const POD: &str = "saltern.io/validate-pod";
const CONTAINER: &str = "test";
const PROGRAM: &str = "/coredns";
const BANNER: &str = "CoreDNS";
/// After this the kubelet stops a pod that no master has deleted.
const LIFETIME_SECONDS: u32 = 300;

/// The objects of one test.
pub struct Objects<'a> {
    pub kube: &'a Kube,
    pub test: &'a str,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    /// With the scheduler's reason, if it has looked at the pod.
    Unscheduled(Option<String>),
    /// With the kubelet's reason, if it has given one.
    Starting(Option<String>),
    Running {
        uid: String,
        addresses: Vec<IpAddr>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exposed {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub node_port: u16,
}

pub(super) fn is_ours(metadata: &ObjectMeta) -> bool {
    metadata.namespace.as_deref() == Some(NAMESPACE)
        && metadata.name.as_ref().is_some_and(|name| name.starts_with(PREFIX))
        && metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(TEST))
}

impl Objects<'_> {
    fn name(&self) -> String {
        format!("{PREFIX}{}", self.test)
    }

    fn pod_name(&self, pod: usize) -> String {
        format!("{}-{pod}", self.name())
    }

    fn pods(&self) -> Collection<'_> {
        self.kube.within::<Pod>(NAMESPACE)
    }

    /// It is no error if the pod exists. With `is_scheduled`, it is left to the scheduler to put it on the node.
    pub async fn create_pod(
        &self,
        pod: usize,
        node: &NodeName,
        image: &str,
        is_scheduled: bool,
    ) -> Result<()> {
        let mut spec = json!({
            // Whatever keeps workloads off a node, its network must work.
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": LIFETIME_SECONDS,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "containers": [{
                "name": CONTAINER,
                "image": image,
                "imagePullPolicy": "Never",
                "command": [PROGRAM, "-dns.port", "1053"],
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": 65532,
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            }],
        });
        if is_scheduled {
            let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
            spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!({"nodeSelectorTerms": [term]});
        } else {
            spec["nodeName"] = json!(node);
        }
        let metadata = json!({"name": self.pod_name(pod), "labels": {TEST: self.test, POD: pod.to_string()}});
        create(self.pods(), json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
            .await
    }

    /// Lets the pods through a policy of the operator's that denies all in their namespace.
    pub async fn allow_traffic(&self) -> Result<()> {
        let policy = json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": self.name(), "labels": {TEST: self.test}},
            "spec": {"podSelector": {"matchLabels": {TEST: self.test}}, "ingress": [{}], "egress": [{}]},
        });
        create(self.kube.within::<NetworkPolicy>(NAMESPACE), policy).await
    }

    /// Gives one pod a Service with a NodePort, in each of the cluster's families.
    pub async fn expose(&self, pod: usize) -> Result<Exposed> {
        let (services, name) = (|| self.kube.within::<Service>(NAMESPACE), self.name());
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name, "labels": {TEST: self.test}},
            "spec": {
                "type": "NodePort",
                "ipFamilyPolicy": "PreferDualStack",
                "selector": {TEST: self.test, POD: pod.to_string()},
                "ports": [{"port": ECHO_PORT}],
            },
        });
        create(services(), service).await?;
        let spec = &services().get::<Value>(&name).await?.unwrap_or_default()["spec"];
        let Some(node_port) = spec["ports"][0]["nodePort"].as_u64().and_then(|port| port.try_into().ok())
        else {
            fail!("the Service {name} was deleted, or has no NodePort");
        };
        Ok(Exposed { name, addresses: items(&spec["clusterIPs"]).filter_map(address).collect(), node_port })
    }

    /// `None` if there is no such pod.
    pub async fn progress(&self, pod: usize) -> Result<Option<Progress>> {
        Ok(self.pods().get::<Value>(&self.pod_name(pod)).await?.as_ref().map(progress))
    }

    /// Only an event says why a pod has no sandbox.
    pub async fn last_warning(&self, pod: usize) -> Result<Option<String>> {
        let fields = format!("type=Warning,involvedObject.name={}", self.pod_name(pod));
        let events: Vec<Value> = self.kube.within::<Event>(NAMESPACE).first(&fields, 50).await?;
        Ok(events.last().and_then(|event| text(&event["message"])))
    }

    pub async fn has_endpoints(&self) -> Result<bool> {
        has_endpoints(self.kube, &self.name()).await
    }

    pub async fn logs(&self, pod: usize, timeout: Duration) -> Result<()> {
        expect_banner(exec::logs(self.kube, &self.pods().path(&self.pod_name(pod)), timeout).await?)
    }

    pub async fn exec(&self, pod: usize, timeout: Duration) -> Result<()> {
        let path = self.pods().path(&self.pod_name(pod));
        expect_banner(exec::run(self.kube, &path, CONTAINER, &[PROGRAM, "-version"], timeout).await?)
    }
}

/// Whether a ready pod stands behind this Service of [`NAMESPACE`].
pub async fn has_endpoints(kube: &Kube, service: &str) -> Result<bool> {
    let labels = format!("kubernetes.io/service-name={service}");
    let slices: Vec<Value> = kube.within::<EndpointSlice>(NAMESPACE).labelled(&labels).await?;
    Ok(slices
        .iter()
        .flat_map(|slice| items(&slice["endpoints"]))
        .any(|it| it["conditions"]["ready"] != false))
}

/// Deletes the objects of each test whose id `is_over`. A pod goes at once, even if its node is down.
pub async fn delete(kube: &Kube, is_over: impl Fn(&str) -> bool) -> Result<()> {
    #[derive(Deserialize)]
    struct Object {
        metadata: ObjectMeta,
    }
    let kinds = [
        kube.within::<Service>(NAMESPACE),
        kube.within::<Pod>(NAMESPACE),
        kube.within::<NetworkPolicy>(NAMESPACE),
    ];
    let mut doomed = Vec::new();
    for (kind, listed) in kinds.iter().zip(join_all(kinds.iter().map(|it| it.labelled::<Object>(TEST))).await)
    {
        let ours = listed?.into_iter().map(|it| it.metadata).filter(is_ours);
        let over = ours.filter(|it| it.labels.as_ref().is_some_and(|labels| is_over(&labels[TEST])));
        doomed.extend(over.filter_map(|it| Some((kind, it.name?))));
    }
    let deletions: Vec<_> = doomed.iter().map(|(kind, name)| kind.delete(name, None)).collect();
    join_all(deletions).await.into_iter().collect()
}

async fn create(kind: Collection<'_>, object: Value) -> Result<()> {
    match kind.create(&object).await {
        Err(Error::Api { status: 409, .. }) => Ok(()),
        other => other,
    }
}

fn expect_banner(output: String) -> Result<()> {
    if !output.contains(BANNER) {
        fail!("the pod's output is missing");
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn address(value: &Value) -> Option<IpAddr> {
    value.as_str()?.parse().ok()
}

/// A kubelet may have written it, at any length.
fn text(value: &Value) -> Option<String> {
    value.as_str().map(|text| format!("{:.400}", text.replace(char::is_control, " ")))
}

fn progress(pod: &Value) -> Progress {
    let status = &pod["status"];
    if !pod["spec"]["nodeName"].is_string() {
        let condition = items(&status["conditions"]).find(|it| it["type"] == "PodScheduled");
        return Progress::Unscheduled(condition.and_then(|it| text(&it["message"])));
    }
    let addresses: Vec<_> = items(&status["podIPs"]).filter_map(|it| address(&it["ip"])).take(2).collect();
    let container = items(&status["containerStatuses"]).find(|it| it["name"] == CONTAINER);
    let state = container.map_or(&Value::Null, |it| &it["state"]);
    if state["running"].is_object() && !addresses.is_empty() {
        return Progress::Running { uid: text(&pod["metadata"]["uid"]).unwrap_or_default(), addresses };
    }
    let reason = |of: &Value| match (text(&of["reason"])?, text(&of["message"])) {
        (reason, Some(message)) => Some(format!("{reason}: {message}")),
        (reason, None) => (reason != "ContainerCreating").then_some(reason),
    };
    Progress::Starting([status, &state["waiting"], &state["terminated"]].into_iter().find_map(reason))
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::{super::mock, *};

    #[tokio::test]
    async fn only_our_own_objects_of_tests_that_are_over_are_deleted() {
        let deleted = Arc::new(Mutex::new(Vec::new()));
        let seen = deleted.clone();
        let kube = mock::serve(move |request| {
            if request.method == "DELETE" {
                seen.lock().unwrap().push(request.path.clone());
            }
            let pod = |name: &str, test: &str| json!({"metadata": {"name": name, "namespace": NAMESPACE, "labels": {TEST: test}}});
            let pods =
                [pod("saltern-validate-a-0", "a"), pod("saltern-validate-b-0", "b"), pod("theirs", "a")];
            Some((200, json!({"items": request.path.ends_with("/pods").then_some(pods)})))
        });
        delete(&kube.await, |test| test == "a").await.unwrap();
        assert_eq!(*deleted.lock().unwrap(), ["/api/v1/namespaces/kube-system/pods/saltern-validate-a-0"]);
    }
}
