//! The keys with which API servers encrypt what they store, and the configuration that lists them.

use saltern_model::Secret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// saltern makes only `Secretbox` keys. The others come with an adopted cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    #[default]
    Secretbox,
    Aescbc,
    Aesgcm,
    /// No encryption. Its key has no name and no secret.
    Identity,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EncryptionKey {
    pub name: String,
    /// In base64.
    pub secret: Secret,
    #[serde(default)]
    pub provider: Provider,
}

/// Resources other than Secrets that an adopted cluster encrypts. Their keys are never rotated.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Encrypted {
    pub resources: Vec<String>,
    pub keys: Vec<EncryptionKey>,
}

impl EncryptionKey {
    pub fn identity() -> Self {
        Self { name: String::new(), secret: Secret::new(""), provider: Provider::Identity }
    }
}

/// The `resources` of an EncryptionConfiguration. The first key encrypts; all decrypt.
pub fn encrypted_resources(of_secrets: &[EncryptionKey], others: &[Encrypted]) -> Vec<Value> {
    let secrets = json!({"resources": ["secrets"], "providers": providers(of_secrets)});
    let others = others.iter().map(|it| json!({"resources": it.resources, "providers": providers(&it.keys)}));
    [secrets].into_iter().chain(others).collect()
}

fn providers(keys: &[EncryptionKey]) -> Vec<Value> {
    let provider = |run: &[EncryptionKey]| {
        let keys: Vec<_> = run.iter().map(|key| json!({"name": key.name, "secret": key.secret})).collect();
        match run[0].provider {
            Provider::Secretbox => json!({"secretbox": {"keys": keys}}),
            Provider::Aescbc => json!({"aescbc": {"keys": keys}}),
            Provider::Aesgcm => json!({"aesgcm": {"keys": keys}}),
            Provider::Identity => json!({"identity": {}}),
        }
    };
    keys.chunk_by(|one, next| one.provider == next.provider).map(provider).collect()
}
