//! What happened between a backup and its restore, as the surviving nodes remember it.
//!
//! Their word can only take away: it shuts out a node that was removed, and holds back the pod ranges of
//! one that joined. It counts once half of the nodes that have answered agree, so that one cannot
//! shut out the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use ipnet::IpNet;
use saltern_api::Stage;
use saltern_model::{Digest, NodeName};
use saltern_wire::protocol::{Departure, Order};
use serde::{Deserialize, Serialize};

use crate::{
    Error,
    clients::agents::Agents,
    error::Result,
    ledger::{Ledger, State},
    store::Write,
};

const KEY: &str = "restore-witnesses";
/// More would fill the screen.
const MAX_LISTED: usize = 100;

#[derive(Debug, Default, Serialize, Deserialize)]
struct Testimony {
    /// When the backup was made.
    since: i64,
    /// The backup's other nodes, each with its key and its pod ranges.
    admitted: BTreeMap<NodeName, (Digest, Vec<IpNet>)>,
    /// Each is asked once, when it first connects: later it would tell of removals since the restore.
    unasked: BTreeSet<NodeName>,
    witnesses: BTreeSet<NodeName>,
    claims: Vec<Claim>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Claim {
    name: NodeName,
    pod_cidrs: Vec<IpNet>,
    votes: usize,
    is_accepted: bool,
}

#[derive(Debug, PartialEq)]
enum Finding {
    /// The machine with this key was removed after the backup.
    Removed(NodeName, Digest),
    /// A machine that the backup does not know had these ranges.
    Joined(NodeName, Vec<IpNet>),
}

impl Testimony {
    fn hear(&mut self, witness: &NodeName, departures: &[Departure]) {
        self.witnesses.insert(witness.clone());
        let latest = departures.iter().rev().take(Departure::KEPT);
        // A node has at most one range of each family.
        let told = latest.filter(|it| it.at >= self.since && it.name != *witness && it.pod_cidrs.len() <= 2);
        for (name, pod_cidrs) in
            told.map(|it| (it.name.clone(), it.pod_cidrs.clone())).collect::<BTreeSet<_>>()
        {
            match self.claims.iter_mut().find(|claim| claim.name == name && claim.pod_cidrs == pod_cidrs) {
                Some(claim) => claim.votes += 1,
                None => self.claims.push(Claim { name, pod_cidrs, votes: 1, is_accepted: false }),
            }
        }
    }

    /// What has newly got enough votes.
    fn decide(&mut self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for claim in self.claims.iter_mut().filter(|claim| !claim.is_accepted) {
            let others = self.witnesses.len() - usize::from(self.witnesses.contains(&claim.name));
            claim.is_accepted = claim.votes * 2 >= others;
            if !claim.is_accepted {
                continue;
            }
            let admitted = self.admitted.get(&claim.name);
            findings.extend(admitted.map(|(key, _)| Finding::Removed(claim.name.clone(), *key)));
            if admitted.is_none_or(|(_, ranges)| *ranges != claim.pod_cidrs) {
                findings.push(Finding::Joined(claim.name.clone(), claim.pod_cidrs.clone()));
            }
        }
        findings
    }
}

/// The nodes but `first` that this store lets in.
fn admitted<'a>(state: &'a State, first: &NodeName) -> impl Iterator<Item = &'a NodeName> {
    let others = state.records.iter().filter(move |(name, _)| *name != first);
    others.filter(|(_, record)| record.stage != Stage::Revoked).map(|(name, _)| name)
}

/// Begins afresh, for the store of a backup made at `since` that is restored on `first`.
pub fn begin(ledger: &Ledger, first: &NodeName, since: i64) -> Result<()> {
    let state = ledger.write();
    let mut testimony = Testimony { since, ..Testimony::default() };
    for name in admitted(&state, first) {
        let (entry, record) = state.node(name)?;
        testimony.admitted.insert(name.clone(), (record.key, entry.pod_cidrs.clone()));
        testimony.unasked.insert(name.clone());
    }
    ledger.store.commit(&[Write::put(KEY, &testimony)])
}

/// Asks the nodes that have not been asked, each once it connects within `patience`, and acts on what
/// they say. Returns that, for the operator. With nobody left to ask it does nothing.
pub async fn ask(ledger: &Ledger, agents: &Agents, patience: Duration) -> Result<Vec<String>> {
    let unasked = ledger.store.read::<Testimony>(KEY)?.unwrap_or_default().unasked;
    let ask = async |name: NodeName| {
        let agent = match patience.is_zero() {
            true => agents.get(&name)?,
            false => agents.wait_for(&name, patience).await.ok()?,
        };
        match agent.ask::<Vec<Departure>>(&Order::Departures).await {
            Err(Error::Unanswered(_)) => None,
            // An agent of 0.1 remembers nothing, and so has no vote.
            answer => Some((name, answer.ok())),
        }
    };
    let answers: Vec<_> = join_all(unasked.into_iter().map(ask)).await.into_iter().flatten().collect();
    if answers.is_empty() {
        return Ok(Vec::new());
    }

    let mut writer = ledger.write();
    let mut testimony: Testimony = ledger.store.require(KEY)?;
    for (name, departures) in answers {
        let is_same_machine = writer.records.get(&name).map(|record| record.key)
            == testimony.admitted.get(&name).map(|(key, _)| *key);
        if testimony.unasked.remove(&name)
            && let Some(departures) = departures.filter(|_| is_same_machine)
        {
            testimony.hear(&name, &departures);
        }
    }
    let mut notes = Vec::new();
    for finding in testimony.decide() {
        match finding {
            Finding::Removed(name, key) if writer.holder_of(key) == Some(&name) => {
                writer.block_kubelet(&name)?;
                writer.update_node(&name, |entry, record| {
                    (entry.roles, record.stage) = (Default::default(), Stage::Revoked)
                })?;
                agents.shut_out(&name, "this node was removed after the backup");
                notes.push(format!(
                    "Other nodes saw that {name} was removed after the backup, so it is shut out again. Run \
                     `saltern node remove {name} --skip-drain` to finish that."
                ));
            }
            Finding::Removed(..) => {}
            Finding::Joined(name, ranges) if writer.node(&name).is_ok_and(|it| it.0.pod_cidrs == ranges) => {}
            Finding::Joined(name, ranges) => {
                let shown: Vec<_> = ranges.iter().map(IpNet::to_string).collect();
                notes.push(format!(
                    "Other nodes saw that {name} joined after the backup. Its pod ranges ({}) are held back until \
                     it joins again: run `saltern reset` on it first.",
                    shown.join(", ")
                ));
                writer
                    .update_meta(|meta| meta.pod_ranges.reserved.entry(name).or_default().extend(ranges))?;
            }
        }
    }
    // Last, so that a master that is killed meanwhile asks again.
    ledger.store.commit(&[Write::put(KEY, &testimony)])?;
    Ok(notes)
}

/// For what nobody remembers: names the nodes that are let in on the backup's word.
pub fn warning(state: &State, first: &NodeName) -> Option<String> {
    let mut names: Vec<_> = admitted(state, first).map(ToString::to_string).collect();
    if names.len() > MAX_LISTED {
        let more = names.split_off(MAX_LISTED).len();
        names.push(format!("and {more} more, which `saltern status` lists"));
    }
    (!names.is_empty()).then(|| {
        format!(
            "The backup admits these nodes: {}. Any that was removed after the backup, or replaced, must be \
             removed again: run `saltern node remove NODE --skip-drain`.",
            names.join(", ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKUP: i64 = 1000;

    fn name(number: u8) -> NodeName {
        format!("w{number}").parse().unwrap()
    }

    fn range(number: u8) -> Vec<IpNet> {
        vec![format!("10.0.{number}.0/24").parse().unwrap()]
    }

    fn gone(number: u8, at: i64) -> Departure {
        Departure { name: name(number), pod_cidrs: range(number), at }
    }

    fn removed(number: u8) -> Finding {
        Finding::Removed(name(number), Digest::of([number]))
    }

    /// A backup of w1 to w4.
    fn testimony() -> Testimony {
        let admitted = (1..=4).map(|number| (name(number), (Digest::of([number]), range(number))));
        Testimony { since: BACKUP, admitted: admitted.collect(), ..Testimony::default() }
    }

    #[test]
    fn a_removal_and_a_join_after_the_backup_are_found_once() {
        let mut testimony = testimony();
        testimony.hear(&name(1), &[gone(3, BACKUP - 1), gone(2, BACKUP + 1), gone(9, BACKUP + 2)]);
        testimony.hear(&name(2), &[]);
        assert_eq!(testimony.decide(), [removed(2), Finding::Joined(name(9), range(9))]);
        testimony.hear(&name(4), &[gone(2, BACKUP + 1)]);
        assert_eq!(testimony.decide(), []);
    }

    #[test]
    fn a_name_that_came_back_with_another_range_is_both() {
        let mut testimony = testimony();
        testimony.hear(&name(1), &[Departure { pod_cidrs: range(9), ..gone(2, BACKUP) }]);
        assert_eq!(testimony.decide(), [removed(2), Finding::Joined(name(2), range(9))]);
    }

    #[test]
    fn one_node_cannot_outvote_the_others_however_often_it_says_so() {
        let mut testimony = testimony();
        testimony.hear(&name(1), &[2, 2, 2, 3, 9].map(|number| gone(number, BACKUP)));
        (2..=4).for_each(|number| testimony.hear(&name(number), &[gone(1, BACKUP)]));
        assert_eq!(testimony.decide(), [removed(1)]);
    }
}
