//! Making keys and reading X.509 certificates, as both the master and the agent must.

use std::{collections::BTreeSet, net::IpAddr};

use saltern_model::{Digest, action::cluster::Profile};
use x509_parser::{pem::parse_x509_pem, prelude::*};

/// How long before its issue a certificate is valid, for clocks that lag the master's.
pub const BACKDATE_SECONDS: i64 = 300;

/// A key for a CA or a leaf. It is on P-256: the crate's default, P-384, is several times slower, and
/// an API server checks a client's certificate for each request.
pub fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// What saltern needs to know of a certificate.
#[derive(Debug, Clone)]
pub struct Certificate {
    der: Vec<u8>,
    pub common_name: String,
    /// DER (SPKI).
    pub public_key: Vec<u8>,
    pub not_before: i64,
    pub not_after: i64,
}

impl Certificate {
    /// Reads the first certificate in `pem`.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        Self::from_der(&parse_x509_pem(pem).ok()?.1.contents)
    }

    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, parsed) = parse_x509_certificate(der).ok()?;
        Some(Self {
            der: der.to_vec(),
            common_name: first_text(parsed.subject().iter_common_name()),
            public_key: parsed.public_key().raw.to_vec(),
            not_before: parsed.validity().not_before.timestamp(),
            not_after: parsed.validity().not_after.timestamp(),
        })
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(&self.der)
    }

    /// When two thirds of its life have passed.
    pub fn renew_at(&self) -> i64 {
        let issued = self.not_before + BACKDATE_SECONDS;
        issued + (self.not_after - issued) * 2 / 3
    }

    /// Whether it is time for another: it is old, or was issued under a clock that ran ahead.
    pub fn is_due(&self, now: i64) -> bool {
        now >= self.renew_at() || now < self.not_before
    }

    pub fn is_valid(&self, now: i64) -> bool {
        (self.not_before..self.not_after).contains(&now)
    }

    pub fn is_signed_by(&self, ca: &Self) -> bool {
        match (parse_x509_certificate(&self.der), parse_x509_certificate(&ca.der)) {
            (Ok((_, leaf)), Ok((_, ca))) => leaf.verify_signature(Some(ca.public_key())).is_ok(),
            _ => false,
        }
    }

    /// Whether its subject and alternative names are exactly the profile's.
    pub fn matches(&self, profile: &Profile) -> bool {
        let Ok((_, parsed)) = parse_x509_certificate(&self.der) else { return false };
        let wanted = profile.dns_names.iter().cloned().chain(profile.addresses.iter().map(IpAddr::to_string));
        self.common_name == profile.common_name
            && first_text(parsed.subject().iter_organization()) == profile.group
            && self.alternative_names() == wanted.collect()
    }

    /// Its DNS names and addresses.
    pub fn alternative_names(&self) -> BTreeSet<String> {
        let Ok((_, parsed)) = parse_x509_certificate(&self.der) else { return BTreeSet::new() };
        let names = parsed.subject_alternative_name().ok().flatten();
        names.iter().flat_map(|names| &names.value.general_names).filter_map(name_text).collect()
    }
}

fn first_text<'a>(mut attributes: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>) -> String {
    attributes.next().and_then(|attribute| attribute.as_str().ok()).unwrap_or_default().to_owned()
}

fn name_text(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
            Some(v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    }
}
