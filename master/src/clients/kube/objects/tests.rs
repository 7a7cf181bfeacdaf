use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use serde_json::json;

use super::{super::mock, *};

const WEBHOOK: &str = "admissionregistration.k8s.io/v1";

/// An API of one kind, `Thing`, in any group and one version. An object named `invalid` is refused, and
/// so is every other while there is one named `webhook`.
struct Api {
    version: &'static str,
    /// By name.
    objects: BTreeMap<String, Value>,
}

impl Api {
    fn answer(&mut self, request: mock::Request) -> (u16, Value) {
        let missing = (404, json!({"code": 404}));
        let name = match request.path.split('/').skip(2).collect::<Vec<_>>()[..] {
            [group] => {
                return (200, json!({"versions": [{"groupVersion": format!("{group}/{}", self.version)}]}));
            }
            [_, version] if version == self.version => {
                return (
                    200,
                    json!({"resources": [{"name": "things", "kind": "Thing", "namespaced": false}]}),
                );
            }
            [_, version, "things", name] if version == self.version => name,
            _ => return missing,
        };
        match request.method.as_str() {
            "GET" => self.objects.get(name).map_or(missing, |object| (200, object.clone())),
            "DELETE" => {
                assert_eq!(request.body["preconditions"]["uid"], self.objects[name]["metadata"]["uid"]);
                (200, self.objects.remove(name).unwrap())
            }
            _ if name == "invalid" || (name != "webhook" && self.objects.contains_key("webhook")) => {
                (400, json!({"code": 400, "message": "refused"}))
            }
            _ => {
                let mut object = self.objects.get(name).cloned().unwrap_or_else(|| live(name, &[]));
                let managers = object["metadata"]["managedFields"].as_array_mut().unwrap();
                managers.retain(|entry| entry["manager"] != "saltern");
                managers.extend(request.body.get("spec").map(|_| manager("saltern", "f:spec")));
                if !request.query.contains("dryRun") {
                    self.objects.insert(name.into(), object.clone());
                }
                (200, object)
            }
        }
    }
}

fn manager(name: &str, field: &str) -> Value {
    json!({"manager": name, "operation": "Apply", "fieldsV1": {field: {}}})
}

fn live(uid: &str, managers: &[Value]) -> Value {
    json!({"kind": "Thing", "metadata": {"uid": uid, "managedFields": managers}})
}

fn state(api_version: &str, name: &str) -> State {
    let mut state = State::implied("kubernetes", "applied", name);
    let object = json!({"apiVersion": api_version, "kind": "Thing", "metadata": {"name": name}, "spec": {}});
    state.args.insert("objects".into(), json!([object]));
    state.origin.builtin = false;
    state
}

fn things(names: &[&str]) -> Vec<State> {
    names
        .iter()
        .map(|name| state(if *name == "webhook" { WEBHOOK } else { "example.com/v1" }, name))
        .collect()
}

struct NoReleases;

impl Caller for NoReleases {
    fn helm(&self) -> BoxFuture<'_, Result<Helm>> {
        Box::pin(async { fail!("there is no helm") })
    }
    fn unlock(&self) {}
    fn lock(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }
    fn running(&self, _: String) {}
    fn cancelled(&self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }
}

struct Cluster {
    kube: Kube,
    store: mock::Memory,
    api: Arc<Mutex<Api>>,
}

impl Cluster {
    async fn new() -> Self {
        let api = Arc::new(Mutex::new(Api { version: "v1", objects: BTreeMap::new() }));
        let shared = api.clone();
        let kube = mock::serve(move |request| Some(shared.lock().unwrap().answer(request))).await;
        Self { kube, store: mock::Memory::default(), api }
    }

    async fn run(&self, states: Vec<State>, extent: Extent) -> Report {
        apply(&self.kube, &NoReleases, &self.store, &Plan { states, ..Plan::default() }, extent)
            .await
            .unwrap()
    }

    async fn highstate(&self, names: &[&str]) -> bool {
        self.run(things(names), Extent::Everything).await.succeeded()
    }

    fn put(&self, name: &str, object: Value) {
        self.api.lock().unwrap().objects.insert(name.into(), object);
    }

    fn names(&self) -> Vec<String> {
        self.api.lock().unwrap().objects.keys().cloned().collect()
    }
}

#[tokio::test]
async fn only_the_very_object_that_saltern_created_is_deleted() {
    let cluster = Cluster::new().await;
    let theirs = |uid| live(uid, &[manager("kubectl", "f:data")]);
    cluster.put("annotated", theirs("a"));
    cluster.put("invalid", theirs("i"));
    assert!(!cluster.highstate(&["ours", "edited", "replaced", "annotated", "invalid"]).await);
    cluster.put("edited", live("edited", &[manager("saltern", "f:spec"), manager("kubectl", "f:spec")]));
    cluster.put("replaced", theirs("r"));

    let (commits, before) = (cluster.store.commits(), cluster.names());
    let preview = cluster.run(Vec::new(), Extent::Preview).await;
    assert_eq!((cluster.store.commits(), cluster.names()), (commits, before));
    let run = cluster.run(Vec::new(), Extent::Everything).await;
    assert_eq!(preview.results[0].changes, run.results[0].changes);
    assert_eq!(cluster.names(), ["annotated", "invalid", "replaced"]);
    assert_eq!(cluster.api.lock().unwrap().objects["annotated"], theirs("a"));
    assert!(cluster.run(Vec::new(), Extent::Everything).await.results.is_empty());
}

#[tokio::test]
async fn an_unchanged_plan_writes_nothing_to_the_store() {
    let cluster = Cluster::new().await;
    assert!(cluster.highstate(&["a", "b"]).await);
    let commits = cluster.store.commits();
    assert!(cluster.highstate(&["a", "b"]).await);
    assert_eq!(cluster.store.commits(), commits);
}

#[tokio::test]
async fn a_webhook_that_is_no_longer_wanted_cannot_block_its_own_removal() {
    let cluster = Cluster::new().await;
    assert!(cluster.highstate(&["kept", "old", "webhook"]).await);
    assert!(!cluster.highstate(&["kept", "webhook"]).await);
    assert_eq!(cluster.names(), ["kept", "old", "webhook"]);
    assert!(cluster.run(things(&["kept"]), Extent::Preview).await.succeeded());
    assert!(cluster.highstate(&["kept"]).await);
    assert_eq!(cluster.names(), ["kept"]);
}

#[tokio::test]
async fn a_state_that_cannot_be_read_may_want_anything() {
    let cluster = Cluster::new().await;
    assert!(cluster.highstate(&["old", "webhook"]).await);
    let mut unreadable = things(&["webhook"]);
    unreadable[0].content = saltern_model::plan::Content::Missing("no such file".into());
    assert!(!cluster.run(unreadable, Extent::Everything).await.succeeded());
    assert_eq!(cluster.names(), ["old", "webhook"]);
}

#[tokio::test]
async fn an_object_is_the_same_in_every_version_of_its_api() {
    let cluster = Cluster::new().await;
    assert!(cluster.highstate(&["moved", "old"]).await);
    cluster.api.lock().unwrap().version = "v2";
    let report = cluster.run(vec![state("example.com/v2", "moved")], Extent::Everything).await;
    assert_eq!(json!(report.results[1].changes), json!({"Thing old": "deleted"}));
    assert_eq!(cluster.names(), ["moved"]);
}

#[tokio::test]
async fn of_the_objects_that_0_1_0_recorded_only_those_that_are_wholly_salterns_are_deleted() {
    let cluster = Cluster::new().await;
    let mut status = manager("controller", "f:status");
    status["subresource"] = "status".into();
    let objects = [
        ("ours", vec![manager("saltern", "f:spec"), status]),
        ("annotated", vec![manager("saltern", "f:metadata")]),
        ("shared", vec![manager("saltern", "f:spec"), manager("kubectl", "f:data")]),
        ("untouched", vec![]),
    ];
    let mut record = json!({});
    for (name, managers) in &objects {
        cluster.put(name, live(name, managers));
        let path = format!("/apis/example.com/v1/things/{name}");
        record[format!("example.com Thing {name}")] =
            json!({"kind": "Thing", "label": format!("Thing {name}"), "path": path, "state": name});
    }
    cluster.store.commit(&[Write::put("objects", &record)]).unwrap();
    assert!(cluster.highstate(&[]).await);
    for (name, managers) in &objects {
        let kept = cluster.api.lock().unwrap().objects.get(*name).cloned();
        assert_eq!(kept, (*name != "ours").then(|| live(name, managers)));
    }
}
