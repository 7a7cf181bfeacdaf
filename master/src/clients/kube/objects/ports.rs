//! A Service that moves to other named ports drops every pod that lacks them, so it waits for one that has them.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::Kube;
use crate::error::{Result, fail};

const PATIENCE: Duration = Duration::from_secs(90);

pub async fn await_pods(kube: &Kube, live: &Value, wanted: &Value) -> Result<()> {
    let had = targets(live);
    let new: Vec<_> = targets(wanted).into_iter().filter(|port| !had.contains(port)).collect();
    let (Some(namespace), false) = (live["metadata"]["namespace"].as_str(), new.is_empty()) else {
        return Ok(());
    };
    let began = Instant::now();
    while would_lose_all(&kube.within::<Pod>(namespace).list("").await?, &wanted["spec"]["selector"], &new) {
        if began.elapsed() > PATIENCE {
            fail!(
                "no ready pod has the ports {} yet, so the Service {} keeps its former ones: see `kubectl -n \
                 {namespace} get pods`, then run this again",
                new.join(" and "),
                live["metadata"]["name"]
            );
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn targets(service: &Value) -> Vec<&str> {
    items(&service["spec"]["ports"]).filter_map(|port| port["targetPort"].as_str()).collect()
}

/// Whether some pods serve now, and none would with these ports.
fn would_lose_all(pods: &[Value], selector: &Value, ports: &[&str]) -> bool {
    let serves = |pod: &&Value| {
        selector
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, value)| pod["metadata"]["labels"][key] == *value)
            && items(&pod["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True")
    };
    let has = |pod: &Value, name: &str| {
        items(&pod["spec"]["containers"]).flat_map(|it| items(&it["ports"])).any(|port| port["name"] == name)
    };
    let serving: Vec<_> = pods.iter().filter(serves).collect();
    !serving.is_empty() && !serving.iter().any(|pod| ports.iter().all(|name| has(pod, name)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_service_waits_only_while_the_move_would_leave_it_without_pods() {
        let pod = |app: &str, port: &str, ready: &str| {
            json!({
                "metadata": {"labels": {"app": app}},
                "spec": {"containers": [{"ports": [{"name": port}]}]},
                "status": {"conditions": [{"type": "Ready", "status": ready}]},
            })
        };
        let waits = |pods: &[Value]| would_lose_all(pods, &json!({"app": "dns"}), &["new"]);
        assert!(waits(&[pod("dns", "old", "True"), pod("dns", "new", "False"), pod("web", "new", "True")]));
        assert!(!waits(&[pod("dns", "old", "True"), pod("dns", "new", "True")]));
        assert!(!waits(&[pod("dns", "old", "False")]));
    }
}
