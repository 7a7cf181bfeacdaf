//! The part of the built-in pillar that no node can influence. On a master, the pillar's top file sees only this.

use serde_json::{Value, json};

use crate::data::merge;

/// Keys under `saltern`. A key that is not listed counts as the node's own word, so a new one is safe
/// by default. Even pinned addresses are left out: the node offered them when it joined.
const KEYS: [&str; 27] = [
    "name",
    "roles",
    "node:labels",
    "node:taints",
    "node:pod_cidrs",
    "node:data_dirs",
    "cluster",
    "networks:pods",
    "networks:services",
    "networks:families",
    "networks:cni",
    "networks:policy",
    "networks:load_balancers",
    "volumes",
    "api:name",
    "api:vips",
    "api:url",
    "api:exists",
    "etcd:phase",
    "components",
    "audit",
    "extra_files",
    "access",
    "registries",
    "drift",
    "public",
    "fleet",
];

/// The built-in pillar with only the keys that the config and the master decide.
pub fn trusted_part(builtin: &Value) -> Value {
    let mut trusted = json!({});
    for key in KEYS {
        if let Some(value) = key.split(':').try_fold(builtin, |value, part| value.get(part)) {
            let nested = key.rsplit(':').fold(value.clone(), |inner, part| Value::from_iter([(part, inner)]));
            merge(&mut trusted, nested);
        }
    }
    trusted
}

/// Whether a path under `saltern` leads to a trusted key, or into one.
pub(crate) fn is_trusted(path: &[String]) -> bool {
    KEYS.iter().any(|key| key.split(':').zip(path).all(|(part, asked)| part == asked))
}
