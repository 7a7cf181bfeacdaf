//! What is put in etcd is compressed and encrypted, and fits only the key that it was made for.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
};
use saltern_model::Secret;
use serde::{Serialize, de::DeserializeOwned};

use crate::error::{Context, Result, fail};

pub struct Seal(LessSafeKey);

impl Seal {
    /// Derived, so that every copy and every backup of a store can open what that store has shared.
    pub fn new(root: &Secret) -> Self {
        let root = hmac::Key::new(hmac::HMAC_SHA256, root.expose().as_bytes());
        let key = hmac::sign(&root, b"saltern shared store 1");
        Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key.as_ref()).expect("SHA-256 gives 32 bytes")))
    }

    pub fn close(&self, name: &str, value: &impl Serialize) -> Result<Vec<u8>> {
        let (nonce, mut body) = (saltern_wire::random::<NONCE_LEN>(), pack(value)?);
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut body)
            .context("encrypt a record")?;
        Ok([&nonce, &body[..]].concat())
    }

    /// `None` if this cluster's masters did not seal these bytes for this name.
    pub fn open<T: DeserializeOwned>(&self, name: &str, sealed: &[u8]) -> Result<Option<T>> {
        let Some((nonce, body)) = sealed.split_first_chunk() else { return Ok(None) };
        let mut body = body.to_vec();
        let opened = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), &mut body);
        opened.ok().map(|packed| unpack(packed)).transpose()
    }
}

pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    zstd::encode_all(&serde_json::to_vec(value).context("write a record")?[..], 3)
        .context("compress a record")
}

pub fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Result<T> {
    match serde_json::from_slice(&zstd::decode_all(packed).context("decompress a record")?) {
        Ok(value) => Ok(value),
        // The parser's own message may quote a key.
        Err(_) => fail!("another master's record is not understood: give all masters the same release"),
    }
}
