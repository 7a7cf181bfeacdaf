//! Claims, volumes and classes, and what a node answers about them.

use std::{collections::BTreeMap, path::PathBuf};

use saltern_model::volumes::{NAME_PREFIX, PROVISIONER};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::api::{Kind, Metadata, Node, object};

pub const ANSWERS: &str = "saltern.io/local-volumes";
/// A volume's own directory shuts the host's users out, wherever it is. Pods get this one within it.
pub const DATA: &str = "data";

/// By the volume's name. It is an annotation of the node's own Node, which is all that a node can write, and
/// has only what the control plane has yet to act on.
pub type Answers = BTreeMap<String, Answer>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    Made(PathBuf),
    Deleted,
    Refused(String),
}

pub fn answers(node: &Node) -> Answers {
    node.metadata
        .annotations
        .volume_answers
        .as_ref()
        .and_then(|it| serde_json::from_str(it).ok())
        .unwrap_or_default()
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub metadata: Metadata,
    pub spec: ClaimSpec,
}
object!(Claim, Kind::core("PersistentVolumeClaim", "persistentvolumeclaims"));

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub access_modes: Vec<String>,
    pub storage_class_name: String,
    volume_name: String,
    volume_mode: String,
    resources: Resources,
    selector: Option<IgnoredAny>,
    data_source_ref: Option<IgnoredAny>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Resources {
    requests: BTreeMap<String, String>,
}

impl Claim {
    /// Whether it waits for a volume of saltern's.
    pub fn is_pending(&self) -> bool {
        self.metadata.annotations.provisioner.as_deref() == Some(PROVISIONER)
            && self.spec.volume_name.is_empty()
            && self.metadata.deletion_timestamp.is_none()
    }

    pub fn node(&self) -> Option<&str> {
        self.metadata.annotations.selected_node.as_deref()
    }

    pub fn volume_name(&self) -> String {
        format!("{NAME_PREFIX}{}", self.metadata.uid)
    }

    pub fn size(&self) -> &str {
        self.spec.resources.requests.get("storage").map_or("0", String::as_str)
    }

    /// Why no directory can be what it asks for.
    pub fn obstacle(&self) -> Option<&'static str> {
        let spec = &self.spec;
        let all = [
            (spec.volume_mode == "Block", "a local volume is a directory: remove volumeMode"),
            (
                spec.access_modes.iter().any(|it| it.ends_with("Many")),
                "a local volume is on one node: ask for ReadWriteOnce",
            ),
            (spec.selector.is_some(), "a new volume has no labels to select: remove the selector"),
            (spec.data_source_ref.is_some(), "a local volume starts empty: remove the dataSource"),
        ];
        all.into_iter().find_map(|(applies, why)| applies.then_some(why))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub metadata: Metadata,
    pub spec: VolumeSpec,
    status: VolumeStatus,
}
object!(Volume, Kind::core("PersistentVolume", "persistentvolumes"));

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    persistent_volume_reclaim_policy: String,
    claim_ref: Option<IgnoredAny>,
    pub local: Directory,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Directory {
    pub path: PathBuf,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct VolumeStatus {
    phase: String,
}

impl Volume {
    /// Whether its claim is gone, and its policy says that the data goes with it.
    pub fn is_to_be_deleted(&self) -> bool {
        self.status.phase == "Released"
            && self.spec.claim_ref.is_some()
            && self.spec.persistent_volume_reclaim_policy == "Delete"
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Class {
    pub metadata: Metadata,
    pub reclaim_policy: String,
    pub volume_binding_mode: String,
}
object!(Class, Kind { api_version: "storage.k8s.io/v1", name: "StorageClass", plural: "storageclasses" });

/// Of a quantity such as `1500M` or `1Gi`.
pub fn bytes(quantity: &str) -> Option<f64> {
    const PREFIXES: &str = "KMGTPE";
    let digits = quantity.trim_end_matches(char::is_alphabetic);
    let power = |prefix: &str| PREFIXES.find(&prefix.to_uppercase()).map(|index| index as i32 + 1);
    let factor = match &quantity[digits.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        suffix => match suffix.strip_suffix('i') {
            Some(prefix) => 1024f64.powi(power(prefix)?),
            None => 1000f64.powi(power(suffix)?),
        },
    };
    Some(digits.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_quantity_is_read() {
        let all = ["1536Mi", "2k", "1Ki", "12e6", "1E", "5000m", "7", "1Xi"].map(bytes);
        let expected = [1536.0 * 1_048_576.0, 2e3, 1024.0, 12e6, 1e18, 5.0, 7.0];
        assert_eq!((&all[..7], all[7]), (&expected.map(Some)[..], None));
    }
}
