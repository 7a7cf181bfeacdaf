//! The cluster's keys, and signing with them. No I/O.

pub mod derived;
pub mod rotation;
#[cfg(test)]
pub mod tests;

use std::time::Duration;

use self::rotation::{Material, Rotation};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType, SerialNumber, SubjectPublicKeyInfo,
};
use saltern_model::{
    Digest, Secret,
    action::cluster::{Issuer, Profile},
};
use saltern_pillar::node::{self, Encrypted, EncryptionKey, Provider};
use saltern_wire::{
    certificate::{BACKDATE_SECONDS, Certificate, new_key},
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_encrypted: Vec<Encrypted>,
    #[serde(default)]
    pub rotation: Option<Rotation>,
    /// For each rotation of `kubernetes`, the latest first, the new CA as certified by the old.
    /// Servers show them, so that a client that only knows an earlier CA can still verify them.
    #[serde(default)]
    pub bridges: Vec<String>,
}

/// The keys that any Kubernetes cluster has.
pub struct ClusterKeys {
    pub kubernetes: Pair,
    pub etcd: Pair,
    pub front_proxy: Pair,
    pub service_account: Secret,
    pub encryption: Vec<EncryptionKey>,
    pub also_encrypted: Vec<Encrypted>,
}

impl Keys {
    pub fn generate() -> Result<Self> {
        Self::around(ClusterKeys {
            kubernetes: authority("kubernetes", None)?,
            etcd: authority("etcd-ca", None)?,
            front_proxy: authority("front-proxy-ca", None)?,
            service_account: service_account_key()?,
            encryption: vec![encryption_key(1)],
            also_encrypted: Vec::new(),
        })
    }

    /// Adds saltern's own.
    pub fn around(given: ClusterKeys) -> Result<Self> {
        let ClusterKeys { kubernetes, etcd, front_proxy, service_account, encryption, also_encrypted } =
            given;
        Ok(Self {
            enrollment: authority("saltern-enrollment", None)?,
            signing: authority("kubernetes-csr-api", Some(&kubernetes))?,
            kubernetes,
            etcd,
            front_proxy,
            service_account,
            encryption,
            also_encrypted,
            rotation: None,
            bridges: Vec::new(),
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
        self.sign_with(self.authority(profile.issuer), profile, public_key, lifetime)
    }

    pub fn sign_with(
        &self,
        ca: &Pair,
        profile: &Profile,
        public_key: &[u8],
        lifetime: Duration,
    ) -> Result<String> {
        let leaf = ca.sign(profile, public_key, OffsetDateTime::now_utc(), lifetime)?;
        let is_bridged = profile.server && profile.issuer == Issuer::Kubernetes;
        Ok(if is_bridged { leaf + &self.bridges.concat() } else { leaf })
    }

    /// The CAs to trust for `issuer`, the one that signs first.
    pub fn trusted(&self, issuer: Issuer) -> String {
        let other = match self.also_trusted() {
            Some(Material::Ca { root, .. }) if issuer == Issuer::Kubernetes => root.certificate.as_str(),
            _ => "",
        };
        format!("{}{other}", self.authority(issuer).certificate)
    }

    /// A leaf with a fresh key, for the master's own use.
    pub fn issue(&self, profile: &Profile, lifetime: Duration) -> Result<Pair> {
        let key = new_key()?;
        let certificate = self.sign(profile, &key.subject_public_key_info(), lifetime)?;
        Ok(Pair { certificate, key: Secret::new(key.serialize_pem()) })
    }

    /// An HTTPS client that the servers under `issuer` take for an administrator.
    pub fn client(&self, issuer: Issuer, timeout: Duration) -> Result<reqwest::Client> {
        let leaf = self.issue(&Profile::client("master", issuer, "saltern-master", "system:masters"), DAY)?;
        let identity = format!("{}{}", leaf.key.expose(), leaf.certificate);
        saltern_wire::https::client(&self.trusted(issuer), Some(&identity), timeout)
            .map_err(|error| Error::Failed(format!("cannot set up an HTTPS client: {error}")))
    }

    /// All that pillars may draw on. No root's key is in it.
    pub fn for_pillar(&self) -> Result<node::Keys> {
        let mut public = node::Public {
            kubernetes_ca: self.trusted(Issuer::Kubernetes),
            etcd_ca: self.trusted(Issuer::Etcd),
            front_proxy_ca: self.trusted(Issuer::FrontProxy),
            signing_ca: self.signing.certificate.clone(),
            trusted_signing_cas: self.signing.certificate.clone(),
            service_account_keys: service_account_pair(&self.service_account)?.public_key_pem(),
        };
        let mut shared = node::SharedKeys {
            service_account_key: self.service_account.clone(),
            signing_key: self.signing.key.clone(),
            encryption_keys: self.encryption.clone(),
            also_encrypted: self.also_encrypted.clone(),
            encrypted_resources: Vec::new(),
        };
        match self.also_trusted() {
            Some(Material::Encryption(keys)) => shared.encryption_keys.extend(keys.iter().cloned()),
            Some(Material::ServiceAccount(key)) => {
                public.service_account_keys += &service_account_pair(key)?.public_key_pem();
            }
            Some(Material::Ca { signing, .. }) => public.trusted_signing_cas += &signing.certificate,
            None => {}
        }
        shared.encrypted_resources =
            node::encrypted_resources(&shared.encryption_keys, &shared.also_encrypted);
        Ok(node::Keys { public, shared })
    }
}

impl Pair {
    fn issuer(&self) -> Result<rcgen::Issuer<'static, KeyPair>> {
        Ok(rcgen::Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(self.key.expose())?)?)
    }

    pub fn sign(
        &self,
        profile: &Profile,
        public_key: &[u8],
        now: OffsetDateTime,
        lifetime: Duration,
    ) -> Result<String> {
        let mut params = params(&profile.common_name, now, lifetime);
        if !profile.group.is_empty() {
            params.distinguished_name.push(DnType::OrganizationName, &profile.group);
        }
        for name in &profile.dns_names {
            params.subject_alt_names.push(SanType::DnsName(name.as_str().try_into()?));
        }
        params.subject_alt_names.extend(profile.addresses.iter().copied().map(SanType::IpAddress));
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages.extend(profile.server.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        params.extended_key_usages.extend(profile.client.then_some(ExtendedKeyUsagePurpose::ClientAuth));
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(public_key)?, &self.issuer()?)?.pem())
    }

    /// This CA's name and key, certified by `former`.
    fn bridge_from(&self, former: &Self) -> Result<String> {
        let name = read(&self.certificate)?.common_name;
        let params = ca_params(&name, BasicConstraints::Unconstrained, OffsetDateTime::now_utc());
        Ok(params.signed_by(&KeyPair::from_pem(self.key.expose())?, &former.issuer()?)?.pem())
    }
}

pub fn read(pem: &str) -> Result<Certificate> {
    Certificate::from_pem(pem.as_bytes()).ok_or(Error::Pki(rcgen::Error::CouldNotParseCertificate))
}

fn encryption_key(number: u64) -> EncryptionKey {
    EncryptionKey {
        name: format!("key{number}"),
        secret: Secret::new(BASE64_STANDARD.encode(random::<32>())),
        provider: Provider::Secretbox,
    }
}

/// RS256 is the one algorithm that every consumer of service account tokens accepts.
fn service_account_key() -> Result<Secret> {
    Ok(Secret::new(KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?.serialize_pem()))
}

fn service_account_pair(key: &Secret) -> Result<KeyPair> {
    KeyPair::from_pem(key.expose())
        .map_err(|error| Error::Failed(format!("the stored service account key is unreadable: {error}")))
}

fn authority(name: &str, parent: Option<&Pair>) -> Result<Pair> {
    let (key, now) = (new_key()?, OffsetDateTime::now_utc());
    let certificate = match parent {
        Some(parent) => {
            ca_params(name, BasicConstraints::Constrained(0), now).signed_by(&key, &parent.issuer()?)?
        }
        // Each rotation adds a bridge below a root.
        None => ca_params(name, BasicConstraints::Unconstrained, now).self_signed(&key)?,
    };
    Ok(Pair { certificate: certificate.pem(), key: Secret::new(key.serialize_pem()) })
}

/// A CA made under a wrong clock must still be valid once the clock is put right.
fn ca_params(name: &str, below: BasicConstraints, now: OffsetDateTime) -> CertificateParams {
    let mut params = params(name, now.max(rcgen::date_time_ymd(2026, 1, 1)), CA_LIFETIME);
    params.not_before = rcgen::date_time_ymd(2020, 1, 1);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    params.is_ca = IsCa::Ca(below);
    params
}

fn params(common_name: &str, now: OffsetDateTime, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(SerialNumber::from_slice(&random::<16>()));
    params.not_before = now - time::Duration::seconds(BACKDATE_SECONDS);
    params.not_after = now + lifetime.min(CA_LIFETIME);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.use_authority_key_identifier_extension = true;
    params
}
