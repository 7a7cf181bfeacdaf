//! Whether a machine is the Node that it says it is, and may be adopted as it is set up.

use saltern_api::Stage;
use saltern_model::{Digest, Handover, NodeName, Role, bundle::Manifest};
use saltern_pillar::{
    config,
    kubeadm::mismatches,
    node::{self, encrypted_resources},
};
use saltern_wire::{now, protocol::KubeadmNode};
use serde_json::Value;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use super::versions;
use crate::{
    Error,
    error::{Result, fail, refuse},
    keys::{self, Keys},
    ledger::State,
};

/// The Node whose kubelet's key the holder of the `enrolling` key has.
pub fn identify(keys: &Keys, claim: &KubeadmNode, enrolling: Digest) -> Result<NodeName> {
    let certificate = keys::read(&claim.certificate)?;
    // It may have been rotated since saltern's controller manager took over the CSR API.
    let issuers = [keys::read(&keys.kubernetes.certificate)?, keys::read(&keys.signing.certificate)?];
    if !issuers.iter().any(|issuer| certificate.is_signed_by(issuer)) {
        fail!("this machine's kubelet belongs to another cluster than the token does");
    }
    if !certificate.is_valid(now()) {
        fail!("the certificate of this machine's kubelet has expired: renew it with kubeadm, and join again");
    }
    let is_signed = X509CertificationRequest::from_der(&claim.request).is_ok_and(|(_, request)| {
        let info = &request.certification_request_info;
        let subject = info.subject.iter_common_name().next().and_then(|name| name.as_str().ok());
        request.verify_signature().is_ok()
            && info.subject_pki.raw == certificate.public_key
            && subject == Some(&enrolling.to_string())
    });
    let name = certificate.common_name.strip_prefix("system:node:").and_then(|name| name.parse().ok());
    name.filter(|_| is_signed)
        .ok_or_else(|| Error::Failed("this machine has not shown a kubelet's key".into()))
}

/// Fails unless the node waits to be adopted, and the machine has the keys that go with its roles.
pub fn check_standing(state: &State, name: &NodeName, claim: &KubeadmNode, enrolling: Digest) -> Result<()> {
    let Ok((entry, record)) = state.node(name) else {
        fail!(
            "{name} was no node of the cluster when that was adopted: drain it, delete its Node, run `kubeadm reset` \
             on it, and join it without --adopt"
        );
    };
    if !entry.is_kubeadms() || !matches!(record.stage, Stage::Kubeadm | Stage::Joining) {
        fail!("{name} is not waiting to be adopted: `saltern status` shows how it stands");
    }
    let is_unfinished = |first: &&NodeName| {
        *first != name
            && state.node(first).is_ok_and(|(entry, _)| entry.handover.is_some_and(|it| it < Handover::Done))
    };
    if let Some(first) = state.meta.first_node.as_ref().filter(is_unfinished) {
        fail!("{first} must be adopted first: wait for `saltern adopt` there, or run it again");
    }
    if entry.roles.iter().all(|role| *role == Role::Worker) {
        return Ok(());
    }
    let keys = &state.keys;
    if claim.service_account != Some(KubeadmNode::bind(keys.service_account.expose(), enrolling)) {
        fail!(
            "{name} is a control-plane node, and this machine's /etc/kubernetes/pki/sa.key is not the cluster's"
        );
    }
    let encrypted = Value::from(encrypted_resources(&keys.encryption, &keys.also_encrypted)).to_string();
    if claim.encryption != Some(KubeadmNode::bind(&encrypted, enrolling)) {
        refuse!(
            "the API server on {name} has another encryption configuration than the first node's had: finish \
             the change of keys that is under way, so that it has the same"
        );
    }
    Ok(())
}

/// Fails unless the cluster's config and bundle mean the same as what the node runs.
pub fn check_settings(state: &State, name: &NodeName, claim: &KubeadmNode, bundle: &Manifest) -> Result<()> {
    let own = config::parse("this node's settings", &claim.settings);
    let own = own.map_err(|problems| Error::Usage(problems.to_string()))?.config;
    let mut problems = versions::check(name.as_str(), &claim.versions, bundle);
    let dns = node::dns_address(&state.config);
    if claim.cluster_dns != [dns] {
        problems.push(format!(
            "the kubelet's clusterDNS is not {dns}, the tenth Service address: change it to that"
        ));
    }
    let (fixed, free): (Vec<_>, Vec<_>) = mismatches(&state.config, &own, name, &state.node(name)?.0.roles)
        .into_iter()
        .partition(|it| it.is_fixed);
    let carry =
        format!("put these in cluster.yaml (a node's own go under nodes.{name}) and run `saltern apply`");
    let lists = [
        (fixed, String::new()),
        (
            free.into_iter().filter(|_| !claim.replaces_settings).collect(),
            ", or drop them with --replace-settings".into(),
        ),
    ];
    for (list, otherwise) in lists.into_iter().filter(|(list, _)| !list.is_empty()) {
        let lines: String = list.iter().map(|it| format!("\n    {}", it.shown)).collect();
        problems.push(format!("it has other settings than cluster.yaml gives it: {carry}{otherwise}{lines}"));
    }
    if !problems.is_empty() {
        refuse!("{name} cannot be adopted as it is, and nothing was changed:\n- {}", problems.join("\n- "));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;
    use crate::keys::{Pair, tests as fixture};

    fn claim(certificate: &Pair, signer: &Pair, enrolling: Digest) -> KubeadmNode {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, enrolling.to_string());
        let request = params.serialize_request(&KeyPair::from_pem(signer.key.expose()).unwrap()).unwrap();
        KubeadmNode {
            certificate: certificate.certificate.clone(),
            request: request.der().to_vec(),
            service_account: None,
            encryption: None,
            settings: String::new(),
            versions: Default::default(),
            cluster_dns: Vec::new(),
            replaces_settings: false,
        }
    }

    #[test]
    fn a_machine_is_the_node_whose_kubelets_key_has_signed_for_its_own() {
        let (keys, enrolling) = (Keys::generate().unwrap(), Digest::of("enrolling"));
        let issue = |keys: &Keys| keys.issue(&fixture::kubelet(), fixture::YEAR).unwrap();
        let (own, other, foreign) = (issue(&keys), issue(&keys), issue(&Keys::generate().unwrap()));
        let said =
            |claim| identify(&keys, &claim, enrolling).map_or_else(|it| it.to_string(), |it| it.to_string());
        assert_eq!(said(claim(&own, &own, enrolling)), "w1");
        assert!(said(claim(&own, &other, enrolling)).contains("not shown a kubelet's key"));
        assert!(said(claim(&own, &own, Digest::of("another"))).contains("not shown a kubelet's key"));
        assert!(said(claim(&foreign, &foreign, enrolling)).contains("another cluster"));
    }
}
