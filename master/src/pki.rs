//! The cluster's keys, and signing with them.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType, SerialNumber, SubjectPublicKeyInfo,
};
use saltern_model::{
    Digest, Secret,
    action::cluster::{Issuer, Profile},
};
use saltern_pillar::node::{self, EncryptionKey};
use saltern_wire::{
    certificate::{BACKDATE_SECONDS, Certificate},
    random,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::{Error, error::Result};

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub const CA_LIFETIME: Duration = DAY.saturating_mul(20 * 365);

/// A certificate with its private key, both in PEM.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pair {
    pub certificate: String,
    pub key: Secret,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Keys {
    pub enrollment: Pair,
    pub kubernetes: Pair,
    pub etcd: Pair,
    pub front_proxy: Pair,
    /// An intermediate of `kubernetes`, for the CSR API.
    pub signing: Pair,
    pub service_account: Secret,
    /// The first encrypts; all decrypt.
    pub encryption: Vec<EncryptionKey>,
}

impl Keys {
    pub fn generate() -> Result<Self> {
        let kubernetes = authority("kubernetes", None)?;
        let secret = Secret::new(BASE64_STANDARD.encode(random::<32>()));
        Ok(Self {
            enrollment: authority("saltern-enrollment", None)?,
            etcd: authority("etcd-ca", None)?,
            front_proxy: authority("front-proxy-ca", None)?,
            signing: authority("kubernetes-csr-api", Some(&kubernetes))?,
            kubernetes,
            // RS256 is the one algorithm that every consumer of service account tokens accepts.
            service_account: Secret::new(KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?.serialize_pem()),
            encryption: vec![EncryptionKey { name: "key1".into(), secret }],
        })
    }

    pub fn authority(&self, issuer: Issuer) -> &Pair {
        match issuer {
            Issuer::Enrollment => &self.enrollment,
            Issuer::Kubernetes => &self.kubernetes,
            Issuer::Etcd => &self.etcd,
            Issuer::FrontProxy => &self.front_proxy,
        }
    }

    /// What tokens and nodes pin.
    pub fn fingerprint(&self) -> Result<Digest> {
        Ok(read(&self.enrollment.certificate)?.fingerprint())
    }

    /// Signs `public_key` as the profile says. Nothing else of a request has a say.
    pub fn sign(&self, profile: &Profile, public_key: &[u8], lifetime: Duration) -> Result<String> {
        let mut params = params(&profile.common_name, lifetime);
        if !profile.group.is_empty() {
            params.distinguished_name.push(DnType::OrganizationName, &profile.group);
        }
        for name in &profile.dns_names {
            params.subject_alt_names.push(SanType::DnsName(name.as_str().try_into()?));
        }
        params.subject_alt_names.extend(profile.addresses.iter().copied().map(SanType::IpAddress));
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages.extend(profile.server.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        params.extended_key_usages.extend(profile.client.then_some(ExtendedKeyUsagePurpose::ClientAuth));
        let public_key = SubjectPublicKeyInfo::from_der(public_key)?;
        Ok(params.signed_by(&public_key, &self.authority(profile.issuer).issuer()?)?.pem())
    }

    /// A leaf with a fresh key, for the master's own use.
    pub fn issue(&self, profile: &Profile, lifetime: Duration) -> Result<Pair> {
        let key = KeyPair::generate()?;
        let certificate = self.sign(profile, &key.subject_public_key_info(), lifetime)?;
        Ok(Pair { certificate, key: Secret::new(key.serialize_pem()) })
    }

    /// An HTTPS client that the servers under `issuer` take for an administrator.
    pub fn client(&self, issuer: Issuer, timeout: Duration) -> Result<reqwest::Client> {
        let leaf = self.issue(&Profile::client("master", issuer, "saltern-master", "system:masters"), DAY)?;
        let identity = format!("{}{}", leaf.key.expose(), leaf.certificate);
        saltern_wire::https::client(&self.authority(issuer).certificate, Some(&identity), timeout)
            .map_err(|error| Error::Failed(format!("cannot set up an HTTPS client: {error}")))
    }

    /// All that pillars may draw on. No root's key is in it.
    pub fn for_pillar(&self) -> Result<node::Keys> {
        let service_account = KeyPair::from_pem(self.service_account.expose()).map_err(|error| {
            Error::Failed(format!("the stored service account key is unreadable: {error}"))
        })?;
        Ok(node::Keys {
            public: node::Public {
                kubernetes_ca: self.kubernetes.certificate.clone(),
                etcd_ca: self.etcd.certificate.clone(),
                front_proxy_ca: self.front_proxy.certificate.clone(),
                signing_ca: self.signing.certificate.clone(),
                service_account_keys: service_account.public_key_pem(),
            },
            shared: node::SharedKeys {
                service_account_key: self.service_account.clone(),
                signing_key: self.signing.key.clone(),
                encryption_keys: self.encryption.clone(),
            },
        })
    }
}

impl Pair {
    fn issuer(&self) -> Result<rcgen::Issuer<'static, KeyPair>> {
        Ok(rcgen::Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(self.key.expose())?)?)
    }
}

pub fn read(pem: &str) -> Result<Certificate> {
    Certificate::from_pem(pem.as_bytes()).ok_or(Error::Pki(rcgen::Error::CouldNotParseCertificate))
}

fn authority(name: &str, parent: Option<&Pair>) -> Result<Pair> {
    let key = KeyPair::generate()?;
    let mut params = params(name, CA_LIFETIME);
    // A CA made under a clock that ran ahead must still be valid once the clock is put right.
    params.not_before = rcgen::date_time_ymd(2020, 1, 1);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(u8::from(parent.is_none())));
    params.use_authority_key_identifier_extension = true;
    let certificate = match parent {
        Some(parent) => params.signed_by(&key, &parent.issuer()?)?,
        None => params.self_signed(&key)?,
    };
    Ok(Pair { certificate: certificate.pem(), key: Secret::new(key.serialize_pem()) })
}

fn params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(SerialNumber::from_slice(&random::<16>()));
    params.not_before = now - time::Duration::seconds(BACKDATE_SECONDS);
    params.not_after = now + lifetime.min(CA_LIFETIME);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leaf_says_what_its_profile_says_under_its_own_ca_alone() {
        let keys = Keys::generate().unwrap();
        let profile = Profile::server(
            "x",
            Issuer::Etcd,
            "cp1",
            vec!["cp1".into()],
            vec!["2001:db8::1".parse().unwrap()],
        );
        let leaf = read(&keys.issue(&profile, Duration::from_secs(90)).unwrap().certificate).unwrap();
        assert!(leaf.matches(&profile));
        assert!(!leaf.matches(&Profile { addresses: vec![], ..profile }));
        assert!(leaf.is_signed_by(&read(&keys.etcd.certificate).unwrap()));
        assert!(!leaf.is_signed_by(&read(&keys.kubernetes.certificate).unwrap()));
        assert_eq!(leaf.not_after - leaf.renew_at(), 30);
    }

    #[test]
    fn no_root_key_can_reach_a_pillar() {
        let keys = Keys::generate().unwrap();
        let visible = keys.for_pillar().unwrap();
        let text = serde_json::to_string(&(visible.public, visible.shared)).unwrap();
        for root in [&keys.enrollment, &keys.kubernetes, &keys.etcd, &keys.front_proxy] {
            assert!(!text.contains(root.key.expose().lines().nth(2).unwrap()));
        }
    }
}
