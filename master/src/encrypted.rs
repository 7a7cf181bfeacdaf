//! Values that operators have encrypted with age, for the masters to decrypt.

use std::{collections::BTreeMap, io::Read, sync::OnceLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_model::{Digest, Secret};
use saltern_states::{Pillar, Tree};
use serde_json::Value;

use crate::{
    Error,
    error::Result,
    keys::{Keys, derived::Purpose},
};

const BEGIN: &str = "-----BEGIN AGE ENCRYPTED FILE-----";
const END: &str = "-----END AGE ENCRYPTED FILE-----";
const MARK: &str = "AGE ENCRYPTED FILE";
const REMEDY: &str = "encrypt it again with `saltern encrypt`";

/// The encrypted values in a pillar tree's files. No other is decrypted, so a node cannot have one opened by
/// claiming it as a fact. Each is decrypted once, however many nodes have it.
pub struct Encrypted {
    values: BTreeMap<String, (String, OnceLock<Secret>)>,
    /// Some file has a part of an armour, at least.
    is_used: bool,
}

impl Encrypted {
    pub fn find(tree: &Tree) -> Self {
        let texts = tree.files().filter_map(|(path, bytes)| Some((path, str::from_utf8(bytes).ok()?)));
        let texts: Vec<_> = texts.filter(|(_, text)| text.contains(MARK)).collect();
        let blocks = texts.iter().flat_map(|(path, text)| {
            text.match_indices(BEGIN).filter_map(move |(at, _)| {
                let place = format!("pillar/{path}:{}", text[..at].matches('\n').count() + 1);
                Some((body(&text[at..])?, (place, OnceLock::new())))
            })
        });
        Self { values: blocks.collect(), is_used: !texts.is_empty() }
    }

    /// Puts each value in the place of its ciphertext. Without `keys` it gets a placeholder, which differs as
    /// the ciphertext does.
    pub fn open(&self, pillar: &mut Pillar, keys: Option<&Keys>) -> Result<()> {
        let own = pillar.data.as_object_mut().filter(|_| self.is_used).into_iter().flatten();
        own.filter(|(name, _)| *name != "saltern")
            .try_for_each(|(name, value)| self.open_in(name, value, keys, &mut pillar.secrets))
    }

    fn open_in(
        &self,
        name: &str,
        value: &mut Value,
        keys: Option<&Keys>,
        secrets: &mut Vec<Secret>,
    ) -> Result<()> {
        match value {
            Value::Array(items) => {
                items.iter_mut().try_for_each(|item| self.open_in(name, item, keys, secrets))
            }
            Value::Object(map) => map
                .iter_mut()
                .try_for_each(|(key, item)| self.open_in(&format!("{name}:{key}"), item, keys, secrets)),
            Value::String(text) if text.contains(MARK) => {
                let Some((body, (place, opened))) =
                    body(text).and_then(|body| self.values.get_key_value(&body))
                else {
                    return Err(Error::Usage(format!(
                        "the encrypted value of the pillar's {name} is damaged: {REMEDY}"
                    )));
                };
                let failed = |cause| Error::Usage(format!("{place}: the encrypted value {cause}"));
                let is_alone = text.split_once(END).is_some_and(|(_, rest)| rest.trim().is_empty());
                let secret = match (keys, opened.get()) {
                    _ if !is_alone => return Err(failed(format!("is damaged: {REMEDY}"))),
                    (None, _) => {
                        *text = format!("<encrypted {}>", Digest::of(body).short());
                        return Ok(());
                    }
                    (Some(_), Some(secret)) => secret,
                    (Some(keys), None) => {
                        let secret = decrypt(body, keys).map_err(failed)?;
                        opened.get_or_init(|| secret)
                    }
                };
                *text = secret.expose().into();
                secrets.push(secret.clone());
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// A secret of the config's, which may be encrypted.
pub fn open_field(field: &str, value: &Secret, keys: &Keys) -> Result<Secret> {
    match body(value.expose()) {
        Some(body) => decrypt(&body, keys).map_err(|cause| Error::Usage(format!("{field} {cause}"))),
        None if value.expose().contains(MARK) => Err(Error::Usage(format!("{field} is damaged: {REMEDY}"))),
        None => Ok(value.clone()),
    }
}

/// The base64 of the armour that `text` begins with, however it was indented or folded.
fn body(text: &str) -> Option<String> {
    let rest = text.trim_start().strip_prefix(BEGIN)?;
    let is_base64 =
        |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
    Some(rest.split(END).next()?.split_whitespace().take_while(is_base64).collect())
}

/// The error follows on from the value's name.
fn decrypt(body: &str, keys: &Keys) -> std::result::Result<Secret, String> {
    let key = keys.age_key(Purpose::Pillar).map_err(|error| format!("cannot be read: {error}"))?;
    let damaged = || format!("is damaged: {REMEDY}");
    let bytes = BASE64_STANDARD.decode(body).map_err(|_| damaged())?;
    let decryptor = age::Decryptor::new_buffered(&bytes[..]).map_err(|_| damaged())?;
    let mut reader = decryptor.decrypt([&key.identity as &dyn age::Identity].into_iter()).map_err(
        |error| match error {
            age::DecryptError::NoMatchingKeys => {
                format!("is not for this cluster's key, {}: {REMEDY}", key.public())
            }
            _ => damaged(),
        },
    )?;
    let mut plain = Vec::new();
    reader.read_to_end(&mut plain).map_err(|_| damaged())?;
    String::from_utf8(plain).map(Secret::new).map_err(|_| "is not text: encode it in base64 first".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn encrypt(keys: &Keys, text: &str) -> String {
        let key = keys.age_key(Purpose::Pillar).unwrap();
        age::encrypt_and_armor(&key.identity.to_public(), text.as_bytes()).unwrap()
    }

    fn open(in_file: &str, value: &str, keys: Option<&Keys>) -> Result<Pillar> {
        let tree = [("db.sls", format!("a: 1\r\npassword: |\r\n  {}", in_file.replace('\n', "\r\n  ")))];
        let mut pillar = Pillar { data: json!({"db": [{"password": value}]}), ..Pillar::default() };
        Encrypted::find(&tree.into_iter().collect()).open(&mut pillar, keys).map(|()| pillar)
    }

    #[test]
    fn a_value_of_the_tree_is_decrypted_and_is_a_secret_however_it_was_folded() {
        let keys = Keys::generate().unwrap();
        let armour = encrypt(&keys, "0123: hush\n");
        for value in [armour.clone(), armour.replace('\n', " ")] {
            let pillar = open(&armour, &value, Some(&keys)).unwrap();
            assert_eq!(pillar.data["db"][0]["password"], "0123: hush\n");
            assert_eq!(pillar.secrets, [Secret::new("0123: hush\n")]);
        }
        assert!(open(&armour, &armour, None).unwrap().data.to_string().contains("<encrypted "));
        let claimed = encrypt(&keys, "another's");
        assert!(open(&armour, &claimed, Some(&keys)).unwrap_err().to_string().contains("db:password"));
    }

    #[test]
    fn a_value_that_cannot_be_read_is_an_error_with_its_place() {
        let (keys, other) = (Keys::generate().unwrap(), Keys::generate().unwrap());
        let error = |armour: &str| open(armour, armour, Some(&keys)).unwrap_err().to_string();
        assert!(
            error(&encrypt(&other, "x"))
                .starts_with("pillar/db.sls:3: the encrypted value is not for this cluster")
        );
        let whole = encrypt(&keys, "x");
        assert!(error(&whole[1..]).contains("saltern encrypt"));
        let lines: Vec<_> = whole.lines().collect();
        for left_out in 0..lines.len() {
            let cut = [&lines[..left_out], &lines[left_out + 1..]].concat().join("\n");
            assert!(error(&cut).contains("saltern encrypt"), "{left_out}");
        }
    }
}
