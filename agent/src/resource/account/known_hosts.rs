//! `ssh_known_hosts.present` and `ssh_known_hosts.absent`.

use std::path::PathBuf;

use aws_lc_rs::{digest, hmac};
use base64::{Engine, prelude::BASE64_STANDARD};
use md5::{Digest, Md5};
use nix::unistd::User;
use saltern_model::{
    Changes,
    action::settings::{FingerprintHash, KnownHost},
};

use super::ssh_auth::{edit_for, path_in_home};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    process::Tools,
    resource::{Resource, change, file::lines, word::word},
};

pub struct KnownHosts<'a> {
    pub host: KnownHost,
    pub present: bool,
    pub tools: &'a Tools,
}

/// A line's names, type of key, and key.
fn fields(line: &str) -> Option<[&str; 3]> {
    let mut words = line.split_whitespace();
    Some([words.next().filter(|names| !names.starts_with(['#', '@']))?, words.next()?, words.next()?])
}

fn hashed(name: &str, salt: &[u8]) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt), name.as_bytes());
    format!("|1|{}|{}", BASE64_STANDARD.encode(salt), BASE64_STANDARD.encode(tag))
}

impl KnownHosts<'_> {
    fn name(&self) -> String {
        match self.host.port {
            None | Some(22) => self.host.name.clone(),
            Some(port) => format!("[{}]:{port}", self.host.name),
        }
    }

    fn file(&self) -> Result<(Option<User>, PathBuf)> {
        let config = self.host.config.clone();
        let Some(name) = &self.host.user else {
            return Ok((None, config.unwrap_or("/etc/ssh/ssh_known_hosts".into())));
        };
        let user = super::user(name)?;
        let path = path_in_home(&user, &config.unwrap_or(".ssh/known_hosts".into()))?;
        Ok((Some(user), path))
    }

    fn is_about_it(&self, line: &str) -> bool {
        let (Some([names, ..]), name) = (fields(line), self.name()) else { return false };
        let salt =
            names.strip_prefix("|1|").and_then(|rest| BASE64_STANDARD.decode(rest.split('|').next()?).ok());
        salt.map_or_else(|| names.split(',').any(|found| found == name), |salt| hashed(&name, &salt) == names)
    }

    /// Whether a key is the one that the state describes. A `key` makes a `fingerprint` needless.
    fn fits(&self, kind: &str, key: &str) -> bool {
        let KnownHost { enc, key: wanted, fingerprint, fingerprint_hash_type, .. } = &self.host;
        let bytes = BASE64_STANDARD.decode(key).unwrap_or_default();
        let digest = match fingerprint_hash_type {
            FingerprintHash::Md5 => Md5::digest(bytes).to_vec(),
            FingerprintHash::Sha256 => digest::digest(&digest::SHA256, &bytes).as_ref().to_vec(),
        };
        let is_its = |given: &String| match given.strip_prefix("SHA256:") {
            Some(given) => BASE64_STANDARD.encode(&digest).trim_end_matches('=') == given,
            None => given.replace(':', "").eq_ignore_ascii_case(&hex::encode(&digest)),
        };
        enc.as_ref().is_none_or(|enc| kind.contains(enc))
            && wanted.as_ref().map_or_else(|| fingerprint.as_ref().is_none_or(is_its), |wanted| wanted == key)
    }

    /// The key as it was given, or else as the host shows it.
    fn keys(&self) -> Result<Vec<(String, String)>> {
        let KnownHost { name, enc, key, port, timeout, .. } = &self.host;
        if let Some(key) = key {
            let enc = enc.as_ref().ok_or_else(|| Failure::Failed("with key, give enc too".into()))?;
            return Ok(vec![(word("enc", enc)?.into(), word("key", key)?.into())]);
        }
        let options = [format!("-T{timeout}"), format!("-p{}", port.unwrap_or(22)), name.clone()];
        let shown = self.tools.ask("ssh-keyscan", options)?.stdout;
        let fitting = shown.lines().filter_map(fields).filter(|[_, kind, key]| self.fits(kind, key));
        let keys: Vec<_> = fitting.map(|[_, kind, key]| (kind.to_owned(), key.to_owned())).collect();
        if keys.is_empty() {
            return Err(Failure::Failed(format!(
                "{name} did not answer, or has no key that fits enc and fingerprint: check them, or give its key"
            )));
        }
        Ok(keys)
    }
}

impl Resource for KnownHosts<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        word("a host's name", &self.host.name)?;
        let path = match self.file() {
            Err(Failure::Missing(_)) if !self.present => return Ok(Changes::new()),
            file => file?.1,
        };
        let text = lines::read(&path)?.unwrap_or_default();
        let mut known = text.lines().filter(|line| self.is_about_it(line)).filter_map(fields);
        Ok(match self.present {
            true if !known.any(|[_, kind, key]| self.fits(kind, key)) => change(path.display(), "key set"),
            false if known.next().is_some() => change(path.display(), "key removed"),
            _ => Changes::new(),
        })
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let (keys, mut salt) = (if self.present { self.keys()? } else { Vec::new() }, [0; 20]);
        aws_lc_rs::rand::fill(&mut salt).context("get random bytes")?;
        let name = if self.host.hash_known_hosts { hashed(&self.name(), &salt) } else { self.name() };
        let is_replaced =
            |[_, found, _]: [&str; 3]| !self.present || keys.iter().any(|(kind, _)| kind == found);
        let edit = |lines: &mut Vec<String>| {
            lines.retain(|line| !(self.is_about_it(line) && fields(line).is_some_and(is_replaced)));
            lines.extend(keys.iter().map(|(kind, key)| format!("{name} {kind} {key}")));
        };
        match self.file()? {
            (Some(user), path) => edit_for(&user, 0o600, writer, &path, edit)?,
            (None, path) => drop(lines::edit(writer, &path, edit)?),
        }
        Ok(found)
    }
}
