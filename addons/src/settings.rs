//! What is the same for the whole cluster. A node's own config is behind while a change is rolled out, or if
//! the node was off then.

use saltern_model::AddressRange;
use serde::Deserialize;

use crate::api::{Filter, Kind, Metadata, object};

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Settings {
    metadata: Metadata,
    data: Data,
}
object!(Settings, Kind::core("ConfigMap", "configmaps"));

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    policy: String,
    load_balancers: String,
}

impl Settings {
    pub fn filter() -> Filter {
        Filter { namespace: "kube-system", ..Filter::field("metadata.name", "saltern-addons") }
    }

    pub fn enforces_policy(&self) -> bool {
        self.data.policy != "false"
    }

    /// `None` if someone has garbled it.
    pub fn pool(&self) -> Option<Vec<AddressRange>> {
        self.data.load_balancers.split_whitespace().map(|range| range.parse().ok()).collect()
    }
}
