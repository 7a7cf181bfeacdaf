//! The stages of replacing a key. The stage is stored with the keys, so the two cannot disagree.

use std::mem::swap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rcgen::PublicKeyData;
use saltern_api::{Phase, Rotated};
use saltern_model::{Digest, Secret};
use saltern_pillar::node::EncryptionKey;
use serde::{Deserialize, Serialize};

use super::{Keys, Pair, authority, encryption_key, service_account_key, service_account_pair};
use crate::error::{Result, fail};

/// Each makes handshakes longer.
const MAX_BRIDGES: usize = 4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rotation {
    pub phase: Phase,
    /// What is not in use: the new until the switch, and the old from then on.
    pub spare: Material,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Material {
    Encryption(Vec<EncryptionKey>),
    ServiceAccount(Secret),
    Ca { root: Pair, signing: Pair },
}

impl Keys {
    pub fn rotating(&self) -> Option<(Rotated, Phase)> {
        let Rotation { phase, spare } = self.rotation.as_ref()?;
        let what = match spare {
            Material::Encryption(_) => Rotated::EncryptionKey,
            Material::ServiceAccount(_) => Rotated::ServiceAccountKey,
            Material::Ca { .. } => Rotated::Ca,
        };
        Some((what, *phase))
    }

    /// The stage at which a rotation of `what` goes on. `None` if it has yet to begin.
    pub fn phase_of(&self, what: Rotated) -> Result<Option<Phase>> {
        match self.rotating() {
            Some((other, _)) if other != what => {
                fail!("another rotation is under way: finish it first, with `saltern certs rotate {other}`")
            }
            rotating => Ok(rotating.map(|(_, phase)| phase)),
        }
    }

    /// These keys at the first stage of a rotation of `what`.
    pub fn begin(&self, what: Rotated) -> Result<Self> {
        let spare = match what {
            Rotated::EncryptionKey => {
                let number = |key: &EncryptionKey| key.name.trim_start_matches("key").parse::<u64>().ok();
                let last = self.encryption.iter().filter_map(number).max().unwrap_or(0);
                Material::Encryption(vec![encryption_key(last + 1)])
            }
            Rotated::ServiceAccountKey => Material::ServiceAccount(service_account_key()?),
            Rotated::Ca => {
                // Some clients take the first CA with the right name, and try no other.
                let tag = hex::encode(saltern_wire::random::<4>());
                let root = authority(&format!("kubernetes-{tag}"), None)?;
                Material::Ca { signing: authority(&format!("kubernetes-csr-api-{tag}"), Some(&root))?, root }
            }
        };
        Ok(Self { rotation: Some(Rotation { phase: Phase::TrustBoth, spare }), ..self.clone() })
    }

    /// These keys one stage on. After the last, the old key is gone for good.
    pub fn advance(&self) -> Result<Self> {
        let mut keys = self.clone();
        keys.rotation = match keys.rotation.take() {
            Some(Rotation { phase: Phase::TrustBoth, mut spare }) => {
                keys.exchange(&mut spare)?;
                Some(Rotation { phase: Phase::Switch, spare })
            }
            Some(Rotation { phase: Phase::Switch, spare }) => Some(Rotation { phase: Phase::DropOld, spare }),
            Some(Rotation { phase: Phase::DropOld, .. }) | None => None,
        };
        Ok(keys)
    }

    fn exchange(&mut self, spare: &mut Material) -> Result<()> {
        match spare {
            Material::Encryption(keys) => swap(keys, &mut self.encryption),
            Material::ServiceAccount(key) => swap(key, &mut self.service_account),
            Material::Ca { root, signing } => {
                self.bridges.insert(0, root.bridge_from(&self.kubernetes)?);
                self.bridges.truncate(MAX_BRIDGES);
                swap(root, &mut self.kubernetes);
                swap(signing, &mut self.signing);
            }
        }
        Ok(())
    }

    /// What is accepted besides the keys in use.
    pub fn also_trusted(&self) -> Option<&Material> {
        self.rotation
            .as_ref()
            .filter(|rotation| rotation.phase != Phase::DropOld)
            .map(|rotation| &rotation.spare)
    }

    /// The `kid` in the tokens of the service account key that is, or is next to be, rotated out.
    pub fn outgoing_key_id(&self) -> Result<String> {
        let key = match &self.rotation {
            Some(Rotation {
                phase: Phase::Switch | Phase::DropOld,
                spare: Material::ServiceAccount(old),
            }) => old,
            _ => &self.service_account,
        };
        Ok(BASE64_URL_SAFE_NO_PAD.encode(Digest::of(service_account_pair(key)?.subject_public_key_info()).0))
    }
}
