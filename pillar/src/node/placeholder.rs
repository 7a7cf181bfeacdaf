//! Marked stand-ins for what only a master and a bundle know, for `--config`.

use saltern_model::{
    Facts, Secret,
    bundle::{BINARIES, Blob, FORMAT, IMAGES, Image, Manifest},
};

use super::{EncryptionKey, Keys, Provider, Public, SharedKeys, encrypted_resources};
use crate::config::Config;

pub fn keys() -> Keys {
    let secret = Secret::new("<the encryption key>");
    let encryption_keys = vec![EncryptionKey { name: "key1".into(), secret, provider: Provider::Secretbox }];
    Keys {
        public: Public {
            kubernetes_ca: "<the Kubernetes CA>\n".into(),
            etcd_ca: "<the etcd CA>\n".into(),
            front_proxy_ca: "<the front proxy's CA>\n".into(),
            signing_ca: "<the CSR API's CA>\n".into(),
            trusted_signing_cas: "<the CSR API's CA>\n".into(),
            service_account_keys: "<the service account public key>\n".into(),
        },
        shared: SharedKeys {
            service_account_key: Secret::new("<the service account key>"),
            signing_key: Secret::new("<the CSR API's key>"),
            encrypted_resources: encrypted_resources(&encryption_keys, &[]),
            encryption_keys,
            also_encrypted: Vec::new(),
        },
    }
}

pub fn manifest(config: &Config) -> Manifest {
    let version = |project: &str| match &config.kubernetes.version {
        Some(version) if project == "kubernetes" => version.clone(),
        _ => "<version>".to_owned(),
    };
    let image = |name: &str| Image { reference: format!("<the {name} image>"), blob: Blob::default() };
    let projects = BINARIES.iter().map(|(_, project)| *project).chain(["coredns"]);
    Manifest {
        format: FORMAT,
        arch: "<architecture>".into(),
        versions: projects.map(|project| (project.to_owned(), version(project))).collect(),
        binaries: BINARIES.iter().map(|(name, _)| ((*name).to_owned(), Blob::default())).collect(),
        images: IMAGES.iter().map(|name| ((*name).to_owned(), image(name))).collect(),
        libraries: Default::default(),
        glibc: String::new(),
    }
}

pub fn facts() -> Facts {
    let unknown = || Facts::UNKNOWN.to_owned();
    let mut facts = Facts { ipv6: true, ..Facts::default() };
    let Facts { hostname, fqdn, machine_id, arch, kernel_release, os, .. } = &mut facts;
    for fact in
        [hostname, fqdn, machine_id, arch, kernel_release, &mut os.id, &mut os.name, &mut os.version_id]
    {
        *fact = unknown();
    }
    facts
}
