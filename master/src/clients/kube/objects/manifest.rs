//! The objects that a state declares.

use std::collections::{BTreeMap, BTreeSet};

use saltern_model::{Plan, State, action::cluster::KubernetesApplied, plan::Content};
use serde_json::Value;

use crate::error::{Context, Result, fail};

/// Stands for the group without a name in an object's id.
pub const CORE_GROUP: &str = "core";

/// Deleting these would delete data.
pub const HOLD_DATA: [&str; 4] =
    ["Namespace", "PersistentVolume", "PersistentVolumeClaim", "CustomResourceDefinition"];

/// By label.
pub type Objects = BTreeMap<String, Manifest>;

pub struct Manifest {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    /// Where it goes if its kind has namespaces.
    pub namespace: String,
    pub object: Value,
}

impl Manifest {
    pub fn label(&self, namespaced: bool) -> String {
        let Self { kind, namespace, name, .. } = self;
        if namespaced { format!("{kind} {namespace}/{name}") } else { format!("{kind} {name}") }
    }

    /// The same in every version of its API.
    pub fn id(&self, namespaced: bool) -> String {
        let group = self.api_version.split_once('/').map_or(CORE_GROUP, |(group, _)| group);
        format!("{group} {}", self.label(namespaced))
    }
}

pub fn of_state(state: &State) -> Result<Vec<Manifest>> {
    if let Content::Missing(reason) = &state.content {
        fail!("{reason}");
    }
    let mut args = state.args.clone();
    args.insert("name".into(), state.name.clone().into());
    let args: KubernetesApplied =
        serde_json::from_value(args.into()).context("read the state's arguments")?;
    let namespace = args.namespace.as_deref().unwrap_or("default");
    args.objects.into_iter().map(|object| read(object, namespace)).collect()
}

/// Every id that the plan's objects may have, whether or not they can be applied. `None` if a state
/// cannot be read, since that one may want any object.
pub fn declared(plan: &Plan) -> Option<BTreeSet<String>> {
    let mut ids = BTreeSet::new();
    for state in plan.states.iter().filter(|state| state.module == "kubernetes") {
        ids.extend(of_state(state).ok()?.iter().flat_map(|manifest| [manifest.id(true), manifest.id(false)]));
    }
    Some(ids)
}

pub fn read(object: Value, namespace: &str) -> Result<Manifest> {
    let field = |pointer| object.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
    let (Some(api_version), Some(kind), Some(name)) =
        (field("/apiVersion"), field("/kind"), field("/metadata/name"))
    else {
        fail!("an object lacks apiVersion, kind or metadata.name");
    };
    let namespace = field("/metadata/namespace").unwrap_or_else(|| namespace.to_owned());
    if [&api_version.replacen('/', "", 1), &name, &namespace]
        .iter()
        .any(|part| part.contains(['/', '?', '#', '%']))
    {
        fail!("{kind} {name:?} has a name, namespace or apiVersion that Kubernetes does not allow");
    }
    Ok(Manifest { api_version, kind, name, namespace, object })
}
