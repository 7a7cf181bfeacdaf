//! The cluster's age keys. They are derived from the enrollment CA's key, which never changes. So every
//! master has the same ones, also after a restore, and the store holds nothing more.

use aws_lc_rs::hmac;
use bech32::{Bech32, Hrp};
use saltern_model::Secret;

use super::Keys;
use crate::{
    Error,
    error::{Context, Result},
};

#[derive(Clone, Copy)]
pub enum Purpose {
    Backups,
    /// Values that operators encrypt. Its secret half is never written anywhere.
    Pillar,
}

#[derive(Clone)]
pub struct AgeKey {
    pub secret: Secret,
    pub identity: age::x25519::Identity,
}

impl AgeKey {
    pub fn public(&self) -> String {
        self.identity.to_public().to_string()
    }
}

impl Keys {
    pub fn age_key(&self, purpose: Purpose) -> Result<AgeKey> {
        let label = match purpose {
            Purpose::Backups => "saltern backup key 1",
            Purpose::Pillar => "saltern pillar key 1",
        };
        let root = hmac::Key::new(hmac::HMAC_SHA256, self.enrollment.key.expose().as_bytes());
        let bytes = hmac::sign(&root, label.as_bytes());
        let secret = bech32::encode_upper::<Bech32>(Hrp::parse_unchecked("age-secret-key-"), bytes.as_ref())
            .context("make an age key")?;
        let identity =
            secret.parse().map_err(|cause| Error::Failed(format!("cannot make an age key: {cause}")))?;
        Ok(AgeKey { secret: Secret::new(secret), identity })
    }
}
