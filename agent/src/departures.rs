//! What a node remembers of removals, since a master that is restored from a backup has forgotten them.

use std::fs;

use quinn::{Connection, ConnectionError};
use saltern_wire::{
    Error, now,
    peers::Table,
    protocol::{Departure, EtcdMembership, PeerUpdate, Request, SHUT_OUT},
    quic,
};

use crate::{
    disk, enroll,
    error::{Context, Result},
    home::{Document, Home, Key},
    removed,
};

/// Oldest first.
impl Document for Vec<Departure> {
    const FILE: &str = "departures.json";
    const REMEDY: &str = "delete it";
}

pub fn remembered(home: &Home) -> Vec<Departure> {
    home.read().ok().flatten().unwrap_or_default()
}

/// Adds the nodes that `before` has and `after` lacks, or has with other pod ranges though it was not renumbered.
pub fn remember(home: &Home, before: &Table, after: &Table) -> Result<()> {
    let mut gone = Vec::new();
    for number in before.differing(&after.sums()) {
        let (PeerUpdate::Part { peers: then, .. }, PeerUpdate::Part { peers: still, .. }) =
            (before.part(number), after.part(number))
        else {
            continue;
        };
        for (name, peer) in then {
            let stays = |it: &saltern_model::Peer| {
                // A restore may take a node back to the ranges that it had before it was renumbered.
                let is_renumbered = [it, &peer].iter().any(|it| !it.former_pod_cidrs.is_empty());
                peer.pod_cidrs.is_empty() || it.pod_cidrs == peer.pod_cidrs || is_renumbered
            };
            if !still.get(&name).is_some_and(stays) {
                gone.push(Departure { name, pod_cidrs: peer.pod_cidrs, at: now() });
            }
        }
    }
    if gone.is_empty() {
        return Ok(());
    }
    let mut all = [remembered(home), gone].concat();
    all.drain(..all.len().saturating_sub(Departure::KEPT));
    home.write(&all)
}

/// Deletes this machine's key if the master has shut it out, so that no restore can let it back in.
/// Merely being unknown is not enough: the master may have gone back in time, and come forward again.
pub async fn forget_key_if_shut_out(home: &Home, ended: &Connection) -> Result<()> {
    match ended.close_reason() {
        Some(ConnectionError::ApplicationClosed(close)) if close.error_code == SHUT_OUT.into() => {}
        // The refusal of a request can overtake that, from the master that had just let this node in.
        None => {}
        Some(_) => return Ok(()),
    }
    let connection = enroll::connect(home).await?;
    let answer = quic::ask::<EtcdMembership>(&connection, &Request::EtcdMembership).await;
    connection.close(0u32.into(), b"");
    if !matches!(answer, Err(Error::Refused(refusal)) if refusal.stranger) {
        return Ok(());
    }
    removed::mark(home)?;
    let key = home.0.join(Key::FILE);
    fs::remove_file(&key).and_then(|()| disk::sync_above(&key)).context("delete this machine's key")
}

#[cfg(test)]
mod tests {
    use saltern_model::Peer;

    use super::*;

    fn table(nodes: &[(&str, &str)]) -> Table {
        let peer = |range: &str| Peer { pod_cidrs: range.parse().into_iter().collect(), ..Peer::default() };
        Table::new(nodes.iter().map(|(name, range)| (name.parse().unwrap(), peer(range))).collect())
    }

    #[test]
    fn a_node_that_goes_or_comes_back_with_another_range_is_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home(folder.path().into());
        let first = table(&[("a", "10.0.0.0/24"), ("b", "10.0.1.0/24"), ("c", "10.0.2.0/24"), ("d", "")]);
        let second = table(&[("a", "10.0.0.0/24"), ("c", "10.0.9.0/24"), ("d", "10.0.3.0/24"), ("e", "")]);
        remember(&home, &table(&[]), &first).unwrap();
        assert_eq!(remembered(&home), []);

        remember(&home, &first, &second).unwrap();
        let mut gone: Vec<_> =
            remembered(&home).iter().map(|it| format!("{} {}", it.name, it.pod_cidrs[0])).collect();
        gone.sort();
        assert_eq!(gone, ["b 10.0.1.0/24", "c 10.0.2.0/24"]);
    }

    #[test]
    fn a_node_that_is_renumbered_or_restored_to_before_that_has_not_gone() {
        let folder = tempfile::tempdir().unwrap();
        let (home, before) = (Home(folder.path().into()), table(&[("a", "10.0.0.0/24")]));
        let mut after = before.peers();
        for peer in after.values_mut() {
            peer.former_pod_cidrs =
                std::mem::replace(&mut peer.pod_cidrs, vec!["10.9.0.0/24".parse().unwrap()]);
        }
        let after = Table::new(after);
        remember(&home, &before, &after).unwrap();
        remember(&home, &after, &before).unwrap();
        assert_eq!(remembered(&home), []);
    }
}
