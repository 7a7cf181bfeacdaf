use std::sync::{Arc, Mutex};

use super::{super::mock, *};

const ALLOW_ALL: Flags = Flags { force: true, delete_emptydir_data: true };

#[derive(Default)]
struct Cluster {
    pods: Vec<Value>,
    is_down: bool,
    budget_is_spent: bool,
    cordoned: bool,
    /// The uids of the pods whose eviction was granted.
    evicted: Vec<Value>,
}

fn pod(name: &str, controller: Option<(&str, &str)>) -> Value {
    let owners = controller.map(|(kind, name)| [json!({"kind": kind, "name": name, "controller": true})]);
    json!({"metadata": {"namespace": "ns", "name": name, "uid": name, "ownerReferences": owners}})
}

fn managed(name: &str) -> Value {
    pod(name, Some(("ReplicaSet", "web")))
}

fn w1() -> NodeName {
    "w1".parse().unwrap()
}

async fn serve(pods: Vec<Value>) -> (Kube, Arc<Mutex<Cluster>>) {
    let shared = Arc::new(Mutex::new(Cluster { pods, ..Cluster::default() }));
    let cluster = shared.clone();
    let kube = mock::serve(move |request| {
        let mut cluster = cluster.lock().unwrap();
        Some(match (request.method.as_str(), request.path.as_str()) {
            ("GET", "/api/v1/pods") => (200, json!({"items": cluster.pods})),
            ("GET", "/apis/apps/v1/namespaces/ns/daemonsets/present") => (200, json!({})),
            ("GET", "/api/v1/nodes/w1") => {
                let ready =
                    json!({"type": "Ready", "status": if cluster.is_down { "Unknown" } else { "True" }});
                (200, json!({"status": {"conditions": [ready]}}))
            }
            ("PATCH", "/api/v1/nodes/w1") => {
                cluster.cordoned = request.body["spec"]["unschedulable"] == true;
                (200, json!({}))
            }
            ("POST", _) if cluster.budget_is_spent => {
                let details = json!({"causes": [{"message": "The budget web needs 1."}]});
                (429, json!({"code": 429, "message": "Cannot evict.", "details": details}))
            }
            ("POST", _) => {
                cluster.evicted.push(request.body["deleteOptions"]["preconditions"]["uid"].clone());
                (201, json!({}))
            }
            _ => (404, json!({"code": 404})),
        })
    });
    (kube.await, shared)
}

#[tokio::test]
async fn pods_that_would_be_lost_need_their_flags_before_anything_changes() {
    let [mut scratch, mut done, mut mirror] = [managed("scratch"), pod("done", None), pod("mirror", None)];
    scratch["spec"] = json!({"volumes": [{"name": "v", "emptyDir": {}}]});
    done["status"] = json!({"phase": "Succeeded"});
    mirror["metadata"]["annotations"] = json!({MIRROR: "x"});
    let [daemon, orphan] =
        [("daemon", "present"), ("orphan", "gone")].map(|(name, set)| pod(name, Some(("DaemonSet", set))));
    let (kube, cluster) = serve(vec![pod("bare", None), orphan, scratch, done, mirror, daemon]).await;

    let Err(Error::Usage(refusal)) = Drain::begin(&kube, &w1(), Flags::default()).await else { panic!() };
    assert!(refusal.contains(": ns/bare, ns/orphan. Move them, or add --force"), "{refusal}");
    assert!(refusal.contains(": ns/scratch. Move them, or add --delete-emptydir-data"), "{refusal}");
    assert!(!cluster.lock().unwrap().cordoned);
    for half in [Flags { force: false, ..ALLOW_ALL }, Flags { delete_emptydir_data: false, ..ALLOW_ALL }] {
        assert!(check(&kube, &w1(), half).await.is_err());
    }

    Drain::begin(&kube, &w1(), ALLOW_ALL).await.unwrap().attempt(&kube).await.unwrap_err();
    assert_eq!(cluster.lock().unwrap().evicted, ["bare", "orphan", "scratch"]);
    assert!(cluster.lock().unwrap().cordoned);
}

#[tokio::test]
async fn a_pod_that_comes_back_under_the_same_name_is_not_waited_for() {
    let (kube, cluster) = serve(vec![managed("web")]).await;
    let drain = Drain::begin(&kube, &w1(), Flags::default()).await.unwrap();
    assert_eq!(drain.attempt(&kube).await.unwrap_err().to_string(), "the pod ns/web is still stopping");
    cluster.lock().unwrap().pods[0]["metadata"]["uid"] = "another".into();
    drain.attempt(&kube).await.unwrap();
    assert_eq!(cluster.lock().unwrap().evicted, ["web"]);
}

#[tokio::test]
async fn a_node_that_is_down_keeps_its_budgets_and_its_drain_ends_with_the_grace_period() {
    let (kube, cluster) = serve(vec![managed("web")]).await;
    let change = |change: &dyn Fn(&mut Cluster)| change(&mut cluster.lock().unwrap());
    change(&|cluster| (cluster.is_down, cluster.budget_is_spent) = (true, true));
    let drain = Drain::begin(&kube, &w1(), Flags::default()).await.unwrap();
    let refusal = drain.attempt(&kube).await.unwrap_err().to_string();
    assert_eq!(refusal, "the pod ns/web stays: Cannot evict. The budget web needs 1.");

    change(&|cluster| cluster.budget_is_spent = false);
    drain.attempt(&kube).await.unwrap_err();
    assert_eq!(cluster.lock().unwrap().evicted, ["web"]);
    for (year, is_down, ends) in [(2999, true, false), (2001, false, false), (2001, true, true)] {
        change(&|cluster| {
            cluster.pods[0]["metadata"]["deletionTimestamp"] = format!("{year}-01-01T00:00:00Z").into();
            cluster.is_down = is_down;
        });
        assert_eq!(drain.attempt(&kube).await.is_ok(), ends, "{year} {is_down}");
    }
}

#[test]
fn a_finished_pod_is_waited_for_only_while_its_kubelet_clears_it_away() {
    let waits = |phase, grace: Option<u64>| {
        let deleted = grace.map(|_| "2001-01-01T00:00:00Z");
        let metadata = json!({"deletionGracePeriodSeconds": grace, "deletionTimestamp": deleted});
        !is_gone(
            &serde_json::from_value(json!({"metadata": metadata, "status": {"phase": phase}})).unwrap(),
            true,
            0,
        )
    };
    assert!(waits("Running", None) && waits("Failed", Some(30)));
    assert!(!waits("Succeeded", None) && !waits("Failed", Some(0)));
}
