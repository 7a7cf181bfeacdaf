//! The `network.*` states. The agent applies them again whenever the table of peers changes.

mod address;
mod api_name;
mod backends;
mod firewall;
mod routes;
mod ruleset;
mod topology;

use std::{fmt::Display, fs, io, path::Path, time::Duration};

use saltern_model::{Changes, Family, Peer, Role};
use serde_json::{Value, json};

use super::{Context, Failure, Result};
use crate::host::{Access, Hands, Host};

fn not_yet(reason: String) -> Failure {
    Failure::NotYet { reason, patience: Duration::from_secs(120) }
}

/// This node's own entry. A table without it has not arrived yet, and must not be taken to mean
/// that every peer has left.
fn own(host: &Host) -> Result<&Peer> {
    let Some(node) = &host.node else {
        return Err(Failure::Failed("this machine is not part of a cluster: run saltern join first".into()));
    };
    host.peers
        .get(node)
        .ok_or_else(|| not_yet(format!("the master has not yet listed {node} among the peers")))
}

/// Each control-plane node's entry.
fn control_planes(host: &Host) -> impl Iterator<Item = (&saltern_model::NodeName, &Peer)> {
    host.peers.iter().filter(|(_, peer)| peer.roles.contains(&Role::ControlPlane))
}

fn has_family(peer: &Peer, family: Family) -> bool {
    peer.addresses.iter().any(|&address| Family::of(address) == family)
}

/// A file's bytes; none if it is not there.
pub(super) fn read_or_empty(path: &Path) -> Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        bytes => bytes.context(format_args!("read {}", path.display())),
    }
}

pub(super) fn write(hands: &Hands, path: &Path, text: &str) -> Result<()> {
    path.parent().map_or(Ok(()), |directory| hands.make_dirs(directory))?;
    hands.write(path, text.as_bytes(), Access::mode(0o644))
}

/// Deletes a file, and records that if it was there.
pub(super) fn delete(path: &Path, changes: &mut Changes) -> Result<()> {
    match fs::remove_file(path) {
        Ok(()) => drop(changes.insert(path.display().to_string(), "removed".into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        failed => failed.context(format_args!("remove {}", path.display()))?,
    }
    Ok(())
}

/// Replaces a file of the host's own, such as `/etc/hosts`, keeping its mode, owner and links.
pub(super) fn rewrite(path: &Path, bytes: &[u8]) -> Result<()> {
    use std::{io::Write, os::unix::fs::MetadataExt};
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let access = fs::metadata(&path).map_or(Access::mode(0o644), |old| Access {
        mode: old.mode() & 0o7777,
        uid: Some(old.uid()),
        gid: Some(old.gid()),
    });
    match crate::host::replace(&path, access, |file| file.write_all(bytes)) {
        // A file that is a mount point, as in a container, can only be written in place.
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => fs::write(&path, bytes),
        replaced => replaced,
    }
    .context(format_args!("write {}", path.display()))
}

/// Records a difference in a line or two for each of its first few items: there may be thousands.
fn record<T: Display>(changes: &mut Changes, key: &str, removed: &[T], added: &[T]) {
    const SHOWN: usize = 20;
    let listed = |items: &[T]| -> Vec<String> {
        let more = (items.len() > SHOWN).then(|| format!("and {} more", items.len() - SHOWN));
        items.iter().take(SHOWN).map(T::to_string).chain(more).collect()
    };
    let sides = [("removed", removed), ("added", added)].into_iter().filter(|(_, items)| !items.is_empty());
    let entry: Changes = sides.map(|(side, items)| (side.into(), json!(listed(items)))).collect();
    if !entry.is_empty() {
        changes.insert(key.into(), Value::Object(entry));
    }
}

/// Records the lines by which two texts differ, if they do.
pub(super) fn record_lines(changes: &mut Changes, key: &str, old: &[u8], new: &[u8]) {
    if old == new {
        return;
    }
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let only_in = |these: &str, those: &str| -> Vec<String> {
        let those: std::collections::HashSet<_> = those.lines().map(str::trim).collect();
        these.lines().map(str::trim).filter(|line| !those.contains(line)).map(String::from).collect()
    };
    record(changes, key, &only_in(&old, &new), &only_in(&new, &old));
    changes.entry(key).or_insert("rearranged".into());
}

#[cfg(test)]
mod sample {
    use std::sync::Arc;

    use super::*;

    pub fn list<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> Vec<T> {
        text.split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    /// The first node of a cluster, from each node's name, roles, addresses and pod ranges.
    pub fn host(nodes: &[[&str; 4]]) -> Host {
        let peer = |[name, roles, addresses, pods]: &[&str; 4]| {
            let roles = list(roles).into_iter().collect();
            let (addresses, pod_cidrs) = (list(addresses), list(pods));
            (
                name.parse().unwrap(),
                Peer { roles, workload_addresses: addresses.clone(), addresses, pod_cidrs },
            )
        };
        let peers = Arc::new(nodes.iter().map(peer).collect());
        Host { state_dir: "/nonexistent".into(), node: nodes[0][0].parse().ok(), peers }
    }

    pub fn hands() -> Hands {
        Hands { supplier: Arc::new(crate::host::NoMaster) }
    }
}
