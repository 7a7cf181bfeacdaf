//! The keys of apt's repositories.

use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_model::action::Text;

use crate::{
    error::{Context, Failure, Result},
    process::Tools,
};

/// Asks a keyserver, through gpg and a keyring of its own.
pub fn receive(ids: &[Text], server: &str, tools: &Tools) -> Result<Vec<u8>> {
    let ids: Vec<_> = ids.iter().map(|id| id.trim_start_matches("0x").replace(' ', "")).collect();
    // Anyone can make a key whose short ID is another's.
    if !ids.iter().all(|id| id.len() >= 16 && id.chars().all(|digit| digit.is_ascii_hexdigit())) {
        return Err(Failure::Failed(
            "keyid could be another key's too: give the key's whole fingerprint".into(),
        ));
    }
    let home = tempfile::tempdir().context("make a temporary directory")?;
    let option = format!("--homedir={}", home.path().display());
    let gpg = |verb: &[&str]| {
        tools.run("gpg", [&option, "--batch"].iter().chain(verb).copied().chain(ids.iter().map(|id| &**id)))
    };
    let key = gpg(&["--keyserver", server, "--recv-keys"]).and_then(|_| gpg(&["--armor", "--export"]));
    tools.ask("gpgconf", [&option, "--kill", "all"]).ok();
    key.map(String::into_bytes)
}

/// apt reads a key as text only from a file that ends in `.asc`.
pub fn without_armour(key: Vec<u8>) -> Result<Vec<u8>> {
    const BEGIN: &str = "-----BEGIN PGP";
    let Some(text) = str::from_utf8(&key).ok().filter(|text| text.contains(BEGIN)) else { return Ok(key) };
    let mut packets = Vec::new();
    for block in text.split(BEGIN).skip(1) {
        let body = block.lines().map(str::trim).skip_while(|line| !line.is_empty());
        let body: String = body.take_while(|line| !line.starts_with(['=', '-'])).collect();
        packets.extend(BASE64_STANDARD.decode(body).context("read the repository's key")?);
    }
    Ok(packets)
}
