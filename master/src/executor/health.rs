//! Observing the cluster for the planner, and one node before and after work on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use futures::future::join_all;
use saltern_api::Stage;
use saltern_model::{Cni, Component, NodeName, Probes, action::cluster::EtcdPhase, ports};
use saltern_planner::{Health, Member, Unavailable};
use saltern_wire::protocol::Order;
use tokio::{net::TcpStream, time::timeout};

use crate::{
    Error,
    clients::{
        Probe,
        agents::{Agent, Agents},
        etcd::Etcd,
        kube::{Kube, Servers, nodes},
    },
    error::Result,
    ledger::{Baseline, Ledger, State},
};

const CONNECTING: Duration = Duration::from_secs(1);

pub type Members = BTreeMap<NodeName, Member>;

/// The members as the inventory has them, before anything has been asked.
pub fn unprobed(state: &State) -> Members {
    let unknown = || Health::Unknown("it has not been probed".into());
    let member = |entry: &saltern_pillar::inventory::Entry| Member {
        // etcd counts the machine that a rebuilt one replaces until the newcomer is added.
        etcd: match entry.etcd.phase {
            EtcdPhase::Outside => entry.etcd.id.map(|_| Health::Down("it is being replaced".into())),
            _ => saltern_pillar::node::votes(entry).then(unknown),
        },
        api: saltern_pillar::node::serves_api(&state.core, entry).then(unknown),
    };
    state.core.nodes.iter().map(|(name, entry)| (name.clone(), member(entry))).collect()
}

/// A member that the master cannot reach is down only if its own agent says so.
pub async fn members(ledger: &Ledger, agents: &Agents) -> Result<Members> {
    let (mut members, etcd, servers) = {
        let state = ledger.read();
        (unprobed(&state), Etcd::new(&state)?, Servers::new(&state)?)
    };
    let (etcd, api) = tokio::join!(etcd.health(), servers.health());
    let of = |component| move |(name, probe): (NodeName, Probe)| (name, component, probe);
    let probes =
        etcd.into_iter().map(of(Component::Etcd)).chain(api.into_iter().map(of(Component::ApiServer)));
    // An agent knows nothing of the components that are kubeadm's pods.
    let agent = |name: &NodeName| {
        agents.get(name).filter(|_| !ledger.read().node(name).is_ok_and(|(entry, _)| entry.is_kubeadms()))
    };
    let judged: Vec<_> =
        probes.map(|(name, component, probe)| judge(agent(&name), name, component, probe)).collect();
    for (name, component, health) in join_all(judged).await {
        if let Some(member) = members.get_mut(&name) {
            *(if component == Component::Etcd { &mut member.etcd } else { &mut member.api }) = Some(health);
        }
    }
    Ok(members)
}

/// As [`members`], but an etcd that is out of space counts as down. A gate must still protect one.
pub async fn diagnose(ledger: &Ledger, agents: &Agents) -> Result<Members> {
    let mut members = members(ledger, agents).await?;
    let etcd = Etcd::new(&ledger.read())?;
    for (name, member) in members.iter_mut().filter(|(_, member)| member.etcd == Some(Health::Healthy)) {
        if etcd.status(name).await.is_ok_and(|status| status.is_full) {
            member.etcd = Some(Health::Down("it is out of space: run `saltern etcd reclaim`".into()));
        }
    }
    Ok(members)
}

/// A voter whose own agent finds etcd healthy, which it is only with a quorum.
pub async fn witness_of_quorum(ledger: &Ledger, agents: &Agents) -> Option<NodeName> {
    let voters = unprobed(&ledger.read()).into_iter().filter(|(_, member)| member.etcd.is_some());
    let ask = |(name, _): (NodeName, Member)| async move {
        let own: Probes = agents.get(&name)?.ask(&Order::Probe).await.ok()?;
        (own.get(&Component::Etcd) == Some(&None)).then_some(name)
    };
    join_all(voters.map(ask).collect::<Vec<_>>()).await.into_iter().flatten().next()
}

async fn judge(
    agent: Option<Agent>,
    name: NodeName,
    component: Component,
    probe: Probe,
) -> (NodeName, Component, Health) {
    let health = match probe {
        Probe::Healthy => Health::Healthy,
        Probe::Unhealthy(why) => Health::Down(why),
        Probe::Unreachable(why) => {
            let own = match agent {
                Some(agent) => agent.ask::<Probes>(&Order::Probe).await.ok(),
                None => None,
            };
            let says = own
                .as_ref()
                .map(|own| own.get(&component).map_or(Some("it is not set up"), Option::as_deref));
            Health::of_unreachable(&why, says)
        }
    };
    (name, component, health)
}

/// The nodes that are out of service. The error says why that is not known.
pub async fn unavailable(ledger: &Ledger, agents: &Agents) -> Result<BTreeMap<NodeName, Unavailable>> {
    let has_api = saltern_pillar::node::api_exists(&ledger.read().core);
    let listed = if has_api { Some(nodes::summaries(&Kube::connect(ledger).await?).await?) } else { None };
    let state = ledger.read();
    let awaits_cni = state.config.networks.cni == Cni::None;
    let why = |name: &NodeName| match listed.as_ref().map(|listed| listed.get(name.as_str())) {
        _ if agents.get(name).is_none() => Some(Unavailable::Silent),
        None => None,
        Some(None) => Some(Unavailable::NotReady { is_cordoned: false }),
        Some(Some(node)) if node.unready.is_some() && !(awaits_cni && node.lacks_network) => {
            Some(Unavailable::NotReady { is_cordoned: node.cordoned })
        }
        Some(Some(node)) => node.cordoned.then_some(Unavailable::Cordoned),
    };
    let joined = state.records.iter().filter(|(_, record)| record.stage == Stage::Joined);
    Ok(joined.filter_map(|(name, _)| Some((name.clone(), why(name)?))).collect())
}

/// How one node is doing, by its own account and as the master finds it.
#[derive(Debug, Default)]
pub struct Vitals {
    own: Probes,
    /// What answers the master on a new connection. A firewall may let only older ones through.
    reached: Probes,
}

impl Vitals {
    pub async fn of(ledger: &Ledger, agents: &Agents, name: &NodeName) -> Result<Self> {
        let agent = agents.get(name).ok_or_else(|| Error::Unanswered(name.clone()))?;
        let own = match agent.ask::<Probes>(&Order::Probe).await {
            // It runs a release that has no probes.
            Err(Error::Wire(saltern_wire::Error::Refused(_))) => Probes::new(),
            own => own?,
        };
        let (address, is_member) = {
            let state = ledger.read();
            (state.node(name)?.0.addresses.first().copied(), state.core.nodes.contains_key(name))
        };
        let mut reached = Probes::new();
        if let Some(address) = address.filter(|_| own.get(&Component::Kubelet) == Some(&None)) {
            let problem =
                match timeout(CONNECTING, TcpStream::connect(SocketAddr::new(address, ports::KUBELET))).await
                {
                    Ok(connected) => connected.err().map(|error| error.to_string()),
                    Err(_) => Some("timed out".into()),
                };
            reached.insert(Component::Kubelet, problem);
        }
        if is_member {
            let (etcd, servers) = {
                let state = ledger.read();
                (Etcd::new(&state)?.only(name), Servers::new(&state)?.only(name))
            };
            let (etcd, api) = tokio::join!(etcd.health(), servers.health());
            for (component, probes) in [(Component::Etcd, etcd), (Component::ApiServer, api)] {
                reached
                    .extend(probes.iter().map(|(_, probe)| (component, probe.problem().map(str::to_owned))));
            }
        }
        Ok(Self { own, reached })
    }

    pub fn is_healthy(&self) -> bool {
        self.own.values().all(Option::is_none)
    }

    /// By its own account, and then as the master finds it.
    pub fn problems(&self) -> impl Iterator<Item = (Component, &str)> {
        self.own
            .iter()
            .chain(&self.reached)
            .filter_map(|(component, why)| Some((*component, why.as_deref()?)))
    }

    pub fn control_plane_problem(&self) -> Option<(Component, &str)> {
        [Component::Etcd, Component::ApiServer]
            .into_iter()
            .find_map(|it| Some((it, self.reached.get(&it)?.as_deref()?)))
    }

    pub fn baseline(&self) -> Baseline {
        let healthy = |all: &Probes| all.iter().filter(|(_, why)| why.is_none()).map(|(it, _)| *it).collect();
        Baseline { own: healthy(&self.own), reached: healthy(&self.reached) }
    }

    /// What was healthy `before` and is no longer. What the node is no longer meant to run does not count.
    pub fn loss_since(&self, before: &Baseline, name: &NodeName) -> Option<String> {
        let lost = |now: &Probes, before: &BTreeSet<Component>| {
            now.iter().filter(|(it, _)| before.contains(it)).find_map(|(it, why)| Some((*it, why.clone()?)))
        };
        let own = lost(&self.own, &before.own)
            .map(|(it, why)| format!("{it} on {name} is not healthy again: {why}"));
        own.or_else(|| {
            let (component, why) = lost(&self.reached, &before.reached)?;
            Some(format!("{component} on {name} no longer serves the master: {why}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_loss_of_what_was_healthy_and_is_still_wanted_counts() {
        let vitals = |own: &[(Component, bool)], is_reached: bool| {
            let problem = |is_well: bool| (!is_well).then(|| "refused".to_owned());
            let own = own.iter().map(|(component, is_well)| (*component, problem(*is_well))).collect();
            Vitals { own, reached: [(Component::Kubelet, problem(is_reached))].into() }
        };
        let (name, kubelet, etcd) = (&"cp1".parse().unwrap(), Component::Kubelet, Component::Etcd);
        let before = vitals(&[(kubelet, true), (etcd, false)], true).baseline();
        assert_eq!(vitals(&[(kubelet, true), (etcd, false)], true).loss_since(&before, name), None);
        assert_eq!(vitals(&[], true).loss_since(&before, name), None);
        assert!(
            vitals(&[(kubelet, false)], true)
                .loss_since(&before, name)
                .unwrap()
                .starts_with("kubelet on cp1")
        );
        assert!(
            vitals(&[(kubelet, true)], false)
                .loss_since(&before, name)
                .unwrap()
                .contains("serves the master")
        );
    }
}
