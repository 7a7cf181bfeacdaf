//! What the control plane does about claims and volumes, given the nodes' answers. Pure. Each step can be
//! taken twice, so the control-plane nodes need no leader.

use saltern_model::volumes::{CLASS, NODE_LABEL, PROVISIONER, node_label};
use serde_json::{Value, json};

use super::objects::{Answer, Claim, Class, DATA, Volume, answers};
use crate::api::{Node, Warning};

#[derive(Default, Clone)]
pub struct Objects {
    pub claims: Vec<Claim>,
    pub volumes: Vec<Volume>,
    pub classes: Vec<Class>,
    /// Those that have answers.
    pub nodes: Vec<Node>,
}

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    Create(Value),
    Refuse(&'a Claim, Warning),
    /// Has the scheduler choose a node again.
    Reschedule(&'a Claim),
    Delete(&'a Volume),
    Warn(&'a Volume, Warning),
    SetDefault(&'a Class, bool),
}

pub fn steps(objects: &Objects) -> Vec<Step<'_>> {
    let claims =
        objects.claims.iter().filter(|claim| claim.is_pending()).flat_map(|claim| of_claim(objects, claim));
    let volumes =
        objects.volumes.iter().filter(|it| it.is_to_be_deleted()).filter_map(|it| of_volume(objects, it));
    default_class(&objects.classes).into_iter().chain(claims).chain(volumes).collect()
}

/// saltern's class is the default while no other is, unless the operator has set it to `false`.
fn default_class(classes: &[Class]) -> Option<Step<'_>> {
    let own = classes.iter().find(|class| class.metadata.name == CLASS)?;
    let is_default = |class: &Class| {
        let annotations = &class.metadata.annotations;
        [&annotations.is_default_class, &annotations.is_beta_default_class]
            .iter()
            .any(|it| it.as_deref() == Some("true"))
    };
    let has_other = classes.iter().any(|class| class != own && is_default(class));
    match (own.metadata.annotations.is_default_class.as_deref(), has_other) {
        (None, false) => Some(Step::SetDefault(own, true)),
        (Some("true"), true) => Some(Step::SetDefault(own, false)),
        _ => None,
    }
}

fn of_claim<'a>(objects: &'a Objects, claim: &'a Claim) -> Vec<Step<'a>> {
    const FAILED: &str = "ProvisioningFailed";
    let Some(class) = objects.classes.iter().find(|it| it.metadata.name == claim.spec.storage_class_name)
    else {
        return Vec::new();
    };
    let is_immediate = class.volume_binding_mode != "WaitForFirstConsumer";
    let obstacle =
        is_immediate.then_some("a local volume needs a class with volumeBindingMode: WaitForFirstConsumer");
    if let Some(why) = claim.obstacle().or(obstacle) {
        return vec![Step::Refuse(claim, Warning::new(FAILED, why.into()))];
    }
    let name = claim.volume_name();
    let node = objects.nodes.iter().find(|node| claim.node() == Some(&node.metadata.name));
    let Some(node) = node.filter(|_| objects.volumes.iter().all(|it| it.metadata.name != name)) else {
        return Vec::new();
    };
    match answers(node).remove(&name) {
        Some(Answer::Made(path)) if path.ends_with(format!("{name}/{DATA}")) => {
            vec![Step::Create(volume(claim, class, node, &path))]
        }
        Some(Answer::Refused(why)) => {
            let key = node.metadata.name.clone();
            let warning =
                Warning { reason: FAILED, message: format!("{key} cannot make the volume {why}"), key };
            vec![Step::Refuse(claim, warning), Step::Reschedule(claim)]
        }
        _ => Vec::new(),
    }
}

fn volume(claim: &Claim, class: &Class, node: &Node, path: &std::path::Path) -> Value {
    // Fields of a node do not count in a volume's affinity, only labels. Every kubelet gives this one its name.
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node.metadata.name]}]});
    let of = &claim.metadata;
    json!({
        "metadata": {
            "name": claim.volume_name(),
            "labels": {NODE_LABEL: node_label(&node.metadata.name)},
            "annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER},
        },
        "spec": {
            "capacity": {"storage": claim.size()},
            "accessModes": claim.spec.access_modes,
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": of.namespace, "name": of.name, "uid": of.uid},
            "storageClassName": class.metadata.name,
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            // Unlike `hostPath`, the kubelet gives this the pod's fsGroup.
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        },
    })
}

fn of_volume<'a>(objects: &'a Objects, volume: &'a Volume) -> Option<Step<'a>> {
    let label = volume.metadata.labels.get(NODE_LABEL)?;
    let node = objects.nodes.iter().find(|node| node_label(&node.metadata.name) == *label)?;
    match answers(node).remove(&volume.metadata.name)? {
        Answer::Deleted if volume.metadata.deletion_timestamp.is_none() => Some(Step::Delete(volume)),
        Answer::Refused(why) => Some(Step::Warn(volume, Warning::new("VolumeFailedDelete", why))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    fn class(name: &str, default: Option<&str>) -> Class {
        let metadata =
            json!({"name": name, "annotations": {"storageclass.kubernetes.io/is-default-class": default}});
        from_value(json!({"metadata": metadata, "reclaimPolicy": "Retain", "volumeBindingMode": "WaitForFirstConsumer"})).unwrap()
    }

    fn cluster(answering: &str, answer: Value, mode: &str) -> Objects {
        let annotations = json!({"volume.kubernetes.io/storage-provisioner": PROVISIONER, "volume.kubernetes.io/selected-node": "w1"});
        let claim = json!({"metadata": {"uid": "1", "annotations": annotations}, "spec": {"storageClassName": CLASS, "accessModes": [mode]}});
        let annotations = json!({"saltern.io/local-volumes": json!({"pvc-1": answer}).to_string()});
        Objects {
            claims: vec![from_value(claim).unwrap()],
            classes: vec![class(CLASS, Some("true"))],
            nodes: vec![
                from_value(json!({"metadata": {"name": answering, "annotations": annotations}})).unwrap(),
            ],
            volumes: Vec::new(),
        }
    }

    #[test]
    fn a_claim_gets_a_volume_on_the_word_of_its_own_node_alone() {
        let made = json!({"made": "/volumes/pvc-1/data"});
        let objects = cluster("w1", made.clone(), "ReadWriteOnce");
        let [Step::Create(volume)] = &steps(&objects)[..] else { panic!() };
        assert_eq!(volume["spec"]["persistentVolumeReclaimPolicy"], "Retain");
        assert_eq!(steps(&cluster("w1", json!({"made": "/etc"}), "ReadWriteOnce")), []);
        assert_eq!(steps(&cluster("w2", made.clone(), "ReadWriteOnce")), []);
        assert!(matches!(steps(&cluster("w1", made, "ReadWriteMany"))[..], [Step::Refuse(..)]));
        let full = cluster("w1", json!({"refused": "full"}), "ReadWriteOnce");
        assert!(matches!(steps(&full)[..], [Step::Refuse(..), Step::Reschedule(_)]));
    }

    #[test]
    fn a_volume_is_deleted_only_once_it_is_released_and_its_policy_says_so() {
        for (phase, policy, goes) in
            [("Released", "Delete", true), ("Released", "Retain", false), ("Bound", "Delete", false)]
        {
            let volume = json!({
                "metadata": {"name": "pvc-1", "labels": {NODE_LABEL: "w1"}},
                "spec": {"persistentVolumeReclaimPolicy": policy, "claimRef": {}},
                "status": {"phase": phase},
            });
            let objects = Objects {
                claims: Vec::new(),
                volumes: vec![from_value(volume).unwrap()],
                ..cluster("w1", "deleted".into(), "")
            };
            assert_eq!(matches!(steps(&objects)[..], [Step::Delete(_)]), goes);
        }
    }

    #[test]
    fn the_class_is_the_default_only_while_no_other_is() {
        let becomes = |own, other| match default_class(&[class(CLASS, own), class("ceph", other)]) {
            Some(Step::SetDefault(_, is_default)) => Some(is_default),
            _ => None,
        };
        assert_eq!([becomes(None, None), becomes(None, Some("true"))], [Some(true), None]);
        assert_eq!([becomes(Some("true"), Some("true")), becomes(Some("false"), None)], [Some(false), None]);
    }
}
