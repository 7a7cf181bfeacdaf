//! Admitting a machine, on a token or on an operator's word.

use std::net::SocketAddr;

use saltern_api::Applicant;
use saltern_model::{
    Digest, Facts, Handover, NodeName, Peer, Role, Roles, action::cluster::EtcdPhase, ports,
};
use saltern_pillar::{
    inventory::{Entry, Membership},
    node,
    place::{Unplaced, place},
};
use saltern_wire::{
    now,
    protocol::{Admission, Application, KubeadmNode},
};

use super::applicants::Applicants;
use crate::{
    Error,
    audit::Trail,
    bundles::Bundles,
    clients::agents::Agents,
    error::{Result, fail, refuse},
    kubeadm::claim,
    ledger::{Ledger, Record, State, Writer},
    pki::{leaves, tokens},
    rollback,
    store::Write,
};

/// Well inside what certificates are backdated by.
const MAX_SKEW_SECONDS: u64 = 120;

pub struct Enrollment<'a> {
    pub ledger: &'a Ledger,
    pub agents: &'a Agents,
    pub applicants: &'a Applicants,
    pub bundles: &'a Bundles,
    pub audit: &'a Trail,
}

impl Enrollment<'_> {
    pub fn apply(&self, application: &Application, from: SocketAddr) -> Result<Admission> {
        let Application { proof, facts, public_key, trial, .. } = application;
        facts.check().map_err(|error| Error::Failed(error.0))?;
        rcgen::SubjectPublicKeyInfo::from_der(public_key)?;
        check_clock(application.clock)?;
        let key = Digest::of(public_key);
        let mut ledger = self.ledger.write();

        // A join that was cut off comes back with the key that it enrolled, and needs no second use.
        if let Some(name) = ledger.holder_of(key).cloned() {
            let (entry, record) = ledger.node(&name)?;
            let is_renamed = application.name.as_ref().is_some_and(|asked| *asked != name);
            let is_second = is_copy(entry, facts) && self.agents.get(&name).is_some();
            if is_renamed || is_second || record.facts.machine_id != facts.machine_id {
                return Err(copied(&name));
            }
            return if *trial {
                self.possible(&ledger, name, entry, application)
            } else {
                grant(&ledger, name, public_key)
            };
        }

        rollback::require_no_lost_commits(self.ledger)?;
        let token = proof.as_ref().map(|proof| tokens::check(self.ledger, proof)).transpose()?;
        let terms = token.as_ref().map(|token| &token.terms);
        if let Some(claim) = &application.kubeadm {
            return self.adopt(&mut ledger, application, claim, token.as_ref());
        }
        let name = choose_name(application, terms.and_then(|terms| terms.name.as_ref()))?;
        let granted = terms.map_or_else(|| [Role::Worker].into(), |terms| terms.roles.clone());
        if let Some(terms) = terms.filter(|terms| terms.name.is_none() && !ledger.records.contains_key(&name))
        {
            check_claim(&ledger, &name, &terms.roles)?;
        }
        let entry = admissible(&ledger, &name, &granted, facts, terms.is_some_and(|terms| terms.replace))?;
        if *trial {
            return self.possible(&ledger, name, &entry, application);
        }
        let Some(token) = token else {
            let applicant = Applicant {
                name: name.clone(),
                fingerprint: key,
                from,
                asked_at: now(),
                facts: facts.clone(),
            };
            self.applicants.add(applicant)?;
            return Ok(Admission::Waiting { name });
        };
        self.bundles.current(&ledger.meta, &facts.arch)?;
        // First, so that a crash cannot leave a node whose enrollment is not in the trail.
        self.audit.enrolled(&name, &token.id);
        self.admit(&mut ledger, &name, entry, key, facts, vec![token.spent()])?;
        grant(&ledger, name, public_key)
    }

    /// The node has its roles already, so any token will do. It gets no key that it did not have.
    fn adopt(
        &self,
        ledger: &mut Writer,
        application: &Application,
        claim: &KubeadmNode,
        token: Option<&tokens::Stored>,
    ) -> Result<Admission> {
        let Some(token) = token else {
            refuse!("--adopt needs a token: get one with `saltern token create`")
        };
        let (key, facts) = (Digest::of(&application.public_key), &application.facts);
        let name = claim::identify(&ledger.keys, claim, key)?;
        if let Some(other) = token.terms.name.iter().chain(&application.name).find(|other| **other != name) {
            refuse!(
                "this machine is the Node {name}, and cannot be adopted as {other}: a node keeps its name"
            );
        }
        claim::check_standing(ledger, &name, claim, key)?;
        claim::check_settings(
            ledger,
            &name,
            claim,
            self.bundles.current(&ledger.meta, &facts.arch)?.manifest(),
        )?;
        let entry = Entry { handover: Some(Handover::Waiting), ..ledger.node(&name)?.0.clone() };
        if let Some(lost) = entry.addresses.iter().find(|address| facts.interface_with(**address).is_none()) {
            fail!(
                "the Node {name} had the address {lost} when the cluster was adopted, and this machine lacks it"
            );
        }
        if application.trial {
            return self.possible(ledger, name, &entry, application);
        }
        self.audit.enrolled(&name, &token.id);
        let mut record = Record { key, facts: facts.clone(), ..Record::default() };
        // So that a removal blocks it along with those that saltern issues.
        leaves::remember(&mut record.issued, "kubelet", &claim.certificate, now())?;
        ledger.put_node(&name, entry, record, vec![token.spent()])?;
        self.agents.shut_out(&name, "this node has enrolled again");
        grant(ledger, name, &application.public_key)
    }

    /// Admits an applicant, with the roles that the config gives its name or else as a worker.
    pub fn accept(&self, name: &NodeName, fingerprint: Option<&str>) -> Result<Applicant> {
        rollback::require_no_lost_commits(self.ledger)?;
        let applicant = self.applicants.find(name, fingerprint)?;
        let mut ledger = self.ledger.write();
        let entry = admissible(&ledger, name, &[Role::Worker].into(), &applicant.facts, false)?;
        let is_identified = fingerprint.is_some_and(|given| given.len() >= Applicant::PRIVILEGED_DIGITS);
        if !is_identified && entry.roles.iter().any(|role| *role != Role::Worker) {
            refuse!(
                "cluster.yaml gives {name} the roles {}, and any machine can ask for that name: add --fingerprint \
                 with all {} digits that `saltern join` printed on the right one, or use a token",
                Role::list(&entry.roles),
                Applicant::PRIVILEGED_DIGITS
            );
        }
        self.bundles.current(&ledger.meta, &applicant.facts.arch)?;
        self.admit(&mut ledger, name, entry, applicant.fingerprint, &applicant.facts, Vec::new())?;
        self.applicants.remove(applicant.fingerprint);
        Ok(applicant)
    }

    fn admit(
        &self,
        ledger: &mut Writer,
        name: &NodeName,
        entry: Entry,
        key: Digest,
        facts: &Facts,
        writes: Vec<Write>,
    ) -> Result<()> {
        if ledger.records.contains_key(name) {
            ledger.block_kubelet(name)?;
        }
        ledger.put_node(name, entry, Record { key, facts: facts.clone(), ..Default::default() }, writes)?;
        ledger.update_meta(|meta| _ = meta.pod_ranges.reserved.remove(name))?;
        self.agents.shut_out(name, "another machine has taken over this node's name");
        tracing::info!(node = %name, "enrolled");
        Ok(())
    }

    fn possible(
        &self,
        state: &State,
        name: NodeName,
        entry: &Entry,
        application: &Application,
    ) -> Result<Admission> {
        let bundle = self.bundles.current(&state.meta, &application.facts.arch)?;
        let mut expectation = node::expectation(&state.config, &name, entry, bundle.manifest());
        // A peer that is down is no fault of the newcomer's.
        let is_up = |other: &NodeName| *other != name && self.agents.is_serving(state, other);
        for (_, peer) in state.core.nodes.iter().filter(|(other, _)| is_up(other)) {
            let serves_api = node::serves_api(&state.inventory, peer);
            let needed = [
                (ports::KUBELET, serves_api),
                // A firewall lets the newcomer reach the API only once it has enrolled.
                (ports::API, serves_api && state.config.access.api.is_none()),
                (ports::ETCD_PEER, node::votes(peer) && expectation.roles.contains(&Role::Etcd)),
            ];
            let ports = needed.into_iter().filter(|(_, is_needed)| *is_needed).map(|(port, _)| port);
            expectation
                .peers
                .extend(ports.filter_map(|port| Some(SocketAddr::new(*peer.addresses.first()?, port))));
        }
        if state.with_role(Role::ControlPlane).next().is_some() {
            expectation.vips.clear();
        }
        expectation.nodes = some_others(state, &name);
        let known = state.holder_of(Digest::of(&application.public_key)).is_some();
        Ok(Admission::Possible {
            name,
            known,
            expectation: Box::new(expectation),
            ssh: state.config.access.ssh.clone(),
            knocked: Default::default(),
        })
    }
}

/// Enough nodes to try a newcomer's firewall with.
fn some_others(state: &State, name: &NodeName) -> Vec<Peer> {
    const ENOUGH: usize = 8;
    let workers = state.inventory.nodes.iter().filter(|(other, _)| !state.core.nodes.contains_key(*other));
    let few = state.core.nodes.iter().chain(workers.take(ENOUGH + 1));
    let mut others: Vec<_> = few.filter(|(other, _)| *other != name).map(|(_, it)| it).collect();
    others.sort_by_key(|entry| {
        [Role::Master, Role::ControlPlane, Role::Etcd].map(|role| !entry.roles.contains(&role))
    });
    let peer = |entry: &Entry| Peer {
        roles: entry.roles.clone(),
        addresses: entry.addresses.clone(),
        workload_addresses: entry.workload_addresses.clone(),
        ..Peer::default()
    };
    others.into_iter().take(ENOUGH).map(peer).collect()
}

/// Whether a machine that has a node's key lacks all of that node's addresses.
pub fn is_copy(entry: &Entry, facts: &Facts) -> bool {
    !entry.addresses.is_empty()
        && entry.addresses.iter().all(|address| facts.interface_with(*address).is_none())
}

pub fn copied(name: &NodeName) -> Error {
    Error::Failed(format!(
        "this machine has the identity of {name}. If it is a clone of that one, run `saltern reset` on it, give it \
         its own machine-id and hostname, and join again"
    ))
}

fn check_clock(theirs: i64) -> Result<()> {
    let skew = theirs.abs_diff(now());
    if skew > MAX_SKEW_SECONDS {
        fail!(
            "this machine's clock is {} {} the master's, and certificates would not be valid on both: \
             set the wrong one (`timedatectl set-ntp true`, or `date -s`) and join again",
            humantime::format_duration(std::time::Duration::from_secs(skew)),
            if theirs > now() { "ahead of" } else { "behind" },
        );
    }
    Ok(())
}

fn choose_name(application: &Application, of_token: Option<&NodeName>) -> Result<NodeName> {
    match (of_token, &application.name) {
        (Some(fixed), Some(asked)) if fixed != asked => {
            refuse!("this token is for {fixed}, not {asked}: drop --name")
        }
        (Some(name), _) | (None, Some(name)) => Ok(name.clone()),
        (None, None) => application.facts.hostname.parse().map_err(|error| {
            Error::Usage(format!("the hostname cannot be the node's name: {error}. Choose one with --name"))
        }),
    }
}

/// A token that names no node cannot gain roles by taking a name that the config lists with more.
fn check_claim(state: &State, name: &NodeName, granted: &Roles) -> Result<()> {
    let wanted = state.config.roles(name, granted);
    if wanted.difference(granted).any(|role| *role != Role::Worker) {
        fail!(
            "cluster.yaml lists {name} with the roles {}, which this token does not grant: \
             get one with `saltern token create --name {name}`",
            Role::list(wanted)
        );
    }
    Ok(())
}

/// The entry that the machine would get.
fn admissible(
    state: &State,
    name: &NodeName,
    granted: &Roles,
    facts: &Facts,
    replace: bool,
) -> Result<Entry> {
    state.refuse_while_renumbering("no node can join yet")?;
    let former = state.inventory.nodes.get(name);
    if former.is_some_and(Entry::is_kubeadms) && !replace {
        fail!("{name} is a node that kubeadm made: to take it over as it runs, add --adopt");
    }
    if former.is_some() && !replace {
        fail!(
            "the name {name} is taken by another machine: choose another with --name or, if this machine \
             replaces that one, get a token with `saltern token create --name {name} --replace`"
        );
    }
    let is_twin = |(other, record): &(&NodeName, &Record)| {
        *other != name && !facts.machine_id.is_empty() && record.facts.machine_id == facts.machine_id
    };
    if let Some((twin, _)) = state.records.iter().find(is_twin) {
        fail!(
            "this machine has the same machine-id as {twin}. If it is a clone, run \
             `rm /etc/machine-id && systemd-machine-id-setup` and reboot; if it is that machine, \
             run `saltern node remove {twin}` on the master first"
        );
    }
    // A rebuilt machine keeps its roles and pod ranges, but not its addresses or its etcd data.
    let granted =
        former.map_or_else(|| granted.clone(), |former| former.granted.union(granted).copied().collect());
    let mut inventory = std::borrow::Cow::Borrowed(&state.inventory);
    if let Some(former) = former {
        if former.roles.contains(&Role::Master) && state.with_role(Role::Master).count() == 1 {
            fail!("{name} runs the only master, so no other machine can take its name");
        }
        if former.etcd.phase == EtcdPhase::Voter
            && state.inventory.nodes.values().filter(|entry| node::votes(entry)).count() < 3
        {
            fail!(
                "etcd has no quorum without the data that {name} held, so it cannot take {name} back: run `saltern restore --from-member` with another member, or `saltern restore` with a backup"
            );
        }
        let etcd = Membership { phase: EtcdPhase::Outside, id: former.etcd.id, ..Default::default() };
        let blank = Entry { pod_cidrs: former.pod_cidrs.clone(), etcd, ..Default::default() };
        inventory.to_mut().nodes.insert(name.clone(), blank);
    }
    let roles = state.config.roles(name, &granted).clone();
    match place(&state.config, &inventory, name, &granted, facts) {
        Ok(entry) => Ok(entry),
        Err(Unplaced::NotYet(_)) => {
            Ok(Entry { granted, roles, ..inventory.nodes.get(name).cloned().unwrap_or_default() })
        }
        Err(Unplaced::Refused(reason)) => Err(Error::Failed(reason)),
    }
}

fn grant(state: &State, name: NodeName, public_key: &[u8]) -> Result<Admission> {
    // Harmless to whoever lacks the private key, so a repeated request needs no proof.
    let certificate = leaves::sign_identity(state, &name, public_key)?;
    Ok(Admission::Granted { name, certificate })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skewed_clock_is_refused_with_its_direction() {
        assert!(check_clock(now() + 30).is_ok());
        assert!(check_clock(now() + 7200).unwrap_err().to_string().contains("ahead of the master's"));
        assert!(check_clock(i64::MIN).unwrap_err().to_string().contains("behind the master's"));
    }
}
