//! The keys on a node of kubeadm's: those that the master takes over, and the proof that it is that node.

use std::path::Path;

use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use saltern_master::kubeadm::{ClusterKeys, Pair};
use saltern_model::{Digest, Secret};
use saltern_pillar::node::encrypted_resources;
use saltern_wire::protocol::KubeadmNode;
use serde_json::Value;

use super::{draft::Draft, encryption, survey::Survey};
use crate::{Error, Result};

pub const PKI: &str = "/etc/kubernetes/pki";

/// The error says why the cluster cannot be adopted.
pub fn of_cluster(survey: &Survey, own: &Draft) -> std::result::Result<ClusterKeys, String> {
    let read = |file: &str| {
        survey.files.read(&Path::new(PKI).join(file)).ok_or_else(|| {
            format!("{PKI}/{file} is missing, as with an external CA, and the master needs it: put it there")
        })
    };
    let pair = |stem: &str| {
        Ok::<_, String>(Pair {
            certificate: read(&format!("{stem}.crt"))?,
            key: Secret::new(read(&format!("{stem}.key"))?),
        })
    };
    if read("sa.pub")?.matches("-----BEGIN").count() > 1 {
        return Err(format!("{PKI}/sa.pub has several keys: finish that rotation, so that it has one"));
    }
    let (encryption, also_encrypted) = encryption::read(own.encryption.as_ref())?;
    Ok(ClusterKeys {
        kubernetes: pair("ca")?,
        etcd: pair("etcd/ca")?,
        front_proxy: pair("front-proxy-ca")?,
        service_account: Secret::new(read("sa.key")?),
        encryption,
        also_encrypted,
    })
}

/// `enrolling` is the digest of the key that the node enrolls with.
pub fn claim(
    survey: &Survey,
    own: &Draft,
    enrolling: Digest,
    replaces_settings: bool,
) -> Result<KubeadmNode> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, enrolling.to_string());
    let request =
        KeyPair::from_pem(survey.credentials.key.expose()).and_then(|key| params.serialize_request(&key));
    let request =
        request.map_err(|error| Error::Failed(format!("cannot sign with the kubelet's key: {error}")))?;
    let (keys, others) =
        encryption::read(own.encryption.as_ref()).map_err(|why| own.refusal(&survey.name, [why]))?;
    let encrypted = Value::from(encrypted_resources(&keys, &others)).to_string();
    let service_account = survey.files.read(&Path::new(PKI).join("sa.key"));
    Ok(KubeadmNode {
        certificate: survey.credentials.certificate.clone(),
        request: request.der().to_vec(),
        service_account: service_account.map(|key| KubeadmNode::bind(&key, enrolling)),
        encryption: own.advertised.map(|_| KubeadmNode::bind(&encrypted, enrolling)),
        settings: own.text(),
        versions: survey.versions.clone(),
        cluster_dns: own.cluster_dns.clone(),
        replaces_settings,
    })
}
