//! Leaf certificates. Their keys are made here and never leave the node.

mod kubeconfig;
mod pair;
#[cfg(test)]
mod tests;

use std::{fs, io, path::Path};

use rcgen::{KeyPair, PublicKeyData};
use saltern_model::{Changes, action::cluster::Profile};
use saltern_wire::{
    certificate::{Certificate, new_key},
    now,
};

use super::{change, file::attributes::Attributes};
use crate::{
    error::{Context, Failure, Result},
    host::WriteAccess,
};

/// A leaf that is kept current. A trigger renews it whether it is due or not.
pub struct Current<T> {
    pub wanted: T,
    pub triggered: bool,
}

/// A certificate and its key in PEM, as far as they were found.
#[derive(Default)]
struct Leaf {
    certificate: String,
    key: String,
}

impl Leaf {
    /// Why a new certificate is needed, if one is.
    fn fault(&self, profile: &Profile, ca: &str, triggered: bool) -> Option<&'static str> {
        let Ok(key) = KeyPair::from_pem(&self.key) else { return Some("its key is missing or damaged") };
        let Some(leaf) = Certificate::from_pem(self.certificate.as_bytes()) else {
            return Some("it is missing or damaged");
        };
        let checks = [
            (leaf.public_key == key.subject_public_key_info(), "it is not for its key"),
            (
                Certificate::from_pem(ca.as_bytes()).is_some_and(|ca| leaf.is_signed_by(&ca)),
                "another CA signed it",
            ),
            (leaf.matches(profile), "its names have changed"),
            (leaf.not_before <= now(), "it was issued under a clock that ran ahead"),
            (now() < leaf.not_after, "it has expired"),
            (!leaf.is_due(now()), "it is due for renewal"),
            (!triggered, "that was asked for"),
        ];
        checks.into_iter().find(|(holds, _)| !holds).map(|(_, fault)| fault)
    }

    /// Has a certificate signed, for the key that is there if it is intact.
    fn renewed(&self, profile: &Profile, writer: &WriteAccess) -> Result<Self> {
        // rcgen would write a key in any other form, as kubeadm's are, under the label of PKCS #8.
        let held = KeyPair::from_pem(&self.key).ok().filter(|_| self.key.contains("BEGIN PRIVATE KEY"));
        let key = held.map_or_else(new_key, Ok).context("make a key")?;
        let certificate = writer.supplier.sign(&profile.name, &key.subject_public_key_info())?;
        if Certificate::from_pem(certificate.as_bytes()).is_none_or(|leaf| !leaf.is_valid(now())) {
            return Err(Failure::Failed(
                "the new certificate is not valid by this node's clock: set it or the master's right".into(),
            ));
        }
        Ok(Self { certificate, key: key.serialize_pem() })
    }
}

fn issued(fault: &str) -> Changes {
    change("certificate", format!("issued, since {fault}"))
}

fn owned_by(user: &str, mode: u32) -> Attributes<'_> {
    Attributes { user: Some(user), group: None, mode: Some(mode) }
}

/// Empty for a file that is missing or is not text: either way it is replaced.
fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// How an existing file's owner and mode differ.
fn misowned(path: &str, wanted: Attributes) -> Changes {
    let differences = fs::metadata(path).map(|found| wanted.differences(Some(&found))).unwrap_or_default();
    if differences.is_empty() { differences } else { change(path, differences) }
}

fn put(writer: &WriteAccess, path: &str, text: &str, wanted: Attributes) -> Result<()> {
    if read(path) == text {
        return wanted.enforce(Path::new(path));
    }
    writer.write(Path::new(path), text.as_bytes(), wanted.access(None)?)
}

fn delete(paths: &[&str]) -> Result<Changes> {
    let mut changes = Changes::new();
    for path in paths {
        match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => changes
                .extend(other.map(|()| change(path, "removed")).context(format_args!("remove {path}"))?),
        }
    }
    Ok(changes)
}
