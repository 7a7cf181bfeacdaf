//! Which pods still have a token from a service account key that is on its way out.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::Value;

use super::{Daemon, blocking};
use crate::{
    error::{Context, Failure, Result},
    settings::Settings,
};

/// More than any token's header takes.
const HEADER_BYTES: u64 = 512;

impl Daemon {
    pub(super) async fn token_holders(&self, key_id: String) -> Result<Vec<String>> {
        let Some(settings) = Settings::read(&self.settings_file) else {
            return Err(Failure::Failed(format!(
                "{} is unreadable: run highstate",
                self.settings_file.display()
            )));
        };
        blocking(move || holders(&settings.data_dirs.kubelet.join("pods"), &key_id)).await
    }
}

/// The kubelet keeps a folder for each pod, named by its uid.
fn holders(pods: &Path, key_id: &str) -> Result<Vec<String>> {
    let pods = fs::read_dir(pods).context(format_args!("read {}", pods.display()))?.flatten();
    let holding = pods.filter(|pod| holds(&pod.path().join("volumes/kubernetes.io~projected"), key_id));
    Ok(holding.map(|pod| pod.file_name().to_string_lossy().into_owned()).collect())
}

/// It follows no link. Files come and go as it looks, and one that has gone holds nothing.
fn holds(folder: &Path, key_id: &str) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => holds(&entry.path(), key_id),
        Ok(kind) if kind.is_file() => header(&entry.path()).is_some_and(|header| header["kid"] == key_id),
        _ => false,
    })
}

fn header(token: &Path) -> Option<Value> {
    let mut start = String::new();
    File::open(token).ok()?.take(HEADER_BYTES).read_to_string(&mut start).ok()?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(start.split_once('.')?.0).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resource::fixture::Machine;

    #[test]
    fn only_pods_with_a_projected_token_of_that_key_are_named() {
        let machine = Machine::new();
        let token =
            |id| format!("{}.e30.c2ln", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"kid":"{id}"}}"#)));
        let projected = "volumes/kubernetes.io~projected/access/..2026_01_01";
        machine.write(&format!("pods/a/{projected}/deep/token"), token("old"));
        machine.write(&format!("pods/b/{projected}/token"), token("new"));
        machine.write(&format!("pods/b/{projected}/ca.crt"), "no. token");
        machine.write("pods/c/volumes/kubernetes.io~empty-dir/copy/token", token("old"));
        assert_eq!(holders(Path::new(&machine.path("pods")), "old").unwrap(), ["a"]);
        assert!(holders(Path::new(&machine.path("elsewhere")), "old").is_err());
    }
}
