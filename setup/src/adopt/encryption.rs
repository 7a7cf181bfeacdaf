//! An EncryptionConfiguration, as the master's store keeps it.

use saltern_model::Secret;
use saltern_pillar::node::{Encrypted, EncryptionKey, Provider};
use serde_json::{Value, json};

/// The keys of Secrets, and the other resources with theirs.
pub fn read(config: Option<&Value>) -> Result<(Vec<EncryptionKey>, Vec<Encrypted>), String> {
    let (mut of_secrets, mut others) = (None, Vec::new());
    for entry in config.and_then(|config| config["resources"].as_array()).into_iter().flatten() {
        let mut resources: Vec<String> =
            serde_json::from_value(entry["resources"].clone()).unwrap_or_default();
        let providers = entry["providers"].as_array().into_iter().flatten();
        let keys = providers.map(keys).collect::<Result<Vec<_>, _>>()?.concat();
        let has = |name: &str| resources.iter().any(|it| it == name);
        if has("secrets") && of_secrets.is_some() {
            return Err("its encryption configuration lists secrets twice: merge the two entries".into());
        }
        if has("secrets") || has("*.") || has("*.*") {
            of_secrets.get_or_insert_with(|| keys.clone());
        }
        resources.retain(|resource| resource != "secrets");
        others.extend((!resources.is_empty()).then_some(Encrypted { resources, keys }));
    }
    Ok((of_secrets.unwrap_or_else(|| vec![EncryptionKey::identity()]), others))
}

fn keys(provider: &Value) -> Result<Vec<EncryptionKey>, String> {
    let (name, settings) =
        provider.as_object().and_then(|it| it.iter().next()).map_or(("", provider), |(name, it)| (name, it));
    let provider: Provider = serde_json::from_value(json!(name)).map_err(|_| {
        format!("it encrypts with the provider {name}, which saltern lacks: move the data to secretbox or aescbc first")
    })?;
    if provider == Provider::Identity {
        return Ok(vec![EncryptionKey::identity()]);
    }
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let key = |key: &Value| EncryptionKey {
        name: text(&key["name"]),
        secret: Secret::new(text(&key["secret"])),
        provider,
    };
    Ok(settings["keys"].as_array().into_iter().flatten().map(key).collect())
}
