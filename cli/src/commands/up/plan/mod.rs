//! What `saltern up` does with each host, or why it does nothing. No I/O.

use std::collections::BTreeMap;

use saltern_api::{About, Node, Stage, hosts::Host};
use saltern_model::{Digest, NodeName, Role, Roles};
use saltern_pillar::config::Config;

/// A cluster that runs.
pub struct Cluster {
    pub about: About,
    pub nodes: BTreeMap<NodeName, Node>,
}

pub struct Situation<'a> {
    pub config: &'a Config,
    /// Each node that has `ssh`, or why it was not reached.
    pub hosts: &'a BTreeMap<NodeName, Result<Host, String>>,
    pub cluster: Option<&'a Cluster>,
    pub restores: bool,
    pub replaces: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The host that becomes the first master, if none runs.
    pub first: Option<NodeName>,
    pub joins: BTreeMap<NodeName, Joining>,
    pub notes: Vec<String>,
    /// With any of these, nothing is changed. Each has its remedy, under the name of its host.
    pub problems: Vec<(String, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Joining {
    New,
    /// It takes over the name of a machine that is gone.
    Replacement,
    /// The master knows its key, so it needs no token.
    Again,
}

impl Plan {
    pub fn refuse(&mut self, whom: impl ToString, problem: impl ToString) {
        self.problems.push((whom.to_string(), problem.to_string()));
    }

    /// Those of a node whose entry names none.
    pub fn default_roles(&self, name: &NodeName) -> Roles {
        if self.first.as_ref() == Some(name) { Role::ALL.into() } else { [Role::Worker].into() }
    }
}

impl Situation<'_> {
    pub fn decide(&self) -> Plan {
        let mut plan = Plan::default();
        if self.cluster.is_none() {
            match self.choose_first() {
                Ok(first) => plan.first = Some(first.clone()),
                Err(problem) => plan.refuse("cluster.yaml", problem),
            }
        }
        let mut machines = BTreeMap::new();
        for (name, host) in self.hosts {
            let member = self.member(name);
            let host = match host {
                Ok(host) => host,
                Err(_) if member.is_some_and(is_serving) => continue,
                Err(why) if self.restores || member.is_some_and(|it| it.stage == Stage::Joined) => {
                    let why = why.lines().next().unwrap_or_default();
                    plan.notes.push(format!("{name} cannot be reached, and is left as it is: {why}"));
                    continue;
                }
                Err(why) => {
                    plan.refuse(name, why);
                    continue;
                }
            };
            let id = &host.facts.machine_id;
            if let Some(twin) = machines.insert(id, name).filter(|_| !id.is_empty()) {
                plan.refuse(name, format_args!(
                    "it has the machine-id of {twin}\nIf it is the same machine, correct `ssh`. If it is a clone, run \
                     `rm /etc/machine-id && systemd-machine-id-setup` there, and reboot"
                ));
                continue;
            }
            match self.joining(name, host, plan.first.as_ref() == Some(name)) {
                Ok(joining) => plan.joins.extend(joining.map(|it| (name.clone(), it))),
                Err(problem) => plan.refuse(name, problem),
            }
        }
        for name in
            self.config.nodes.keys().filter(|it| !self.hosts.contains_key(*it) && self.member(it).is_none())
        {
            plan.notes.push(format!("{name} has no `ssh`, so it is left for `saltern join`"));
        }
        for name in self
            .cluster
            .iter()
            .flat_map(|it| it.nodes.keys())
            .filter(|it| !self.config.nodes.contains_key(*it))
        {
            plan.notes
                .push(format!("{name} is not in cluster.yaml, and stays until `saltern node remove {name}`"));
        }
        plan
    }

    fn member(&self, name: &NodeName) -> Option<&Node> {
        self.cluster?.nodes.get(name)
    }

    fn reached(&self) -> impl Iterator<Item = (&NodeName, &Host)> {
        self.hosts.iter().filter_map(|(name, host)| Some((name, host.as_ref().ok()?)))
    }

    /// One that has begun, else the first master by name, else the first node without roles.
    fn choose_first(&self) -> Result<&NodeName, String> {
        let nodes = || self.config.nodes.iter();
        let masters =
            || nodes().filter(|(_, node)| node.roles.as_ref().is_some_and(|it| it.contains(&Role::Master)));
        if let Some((name, _)) = self.reached().find(|(_, host)| host.has_store) {
            return Ok(name);
        }
        if let Some((name, _)) = masters().find(|(_, node)| node.ssh.is_none()).filter(|_| !self.restores) {
            return Err(format!(
                "{name} is a master and has no `ssh`, so the cluster may run there already\nGive it one, or log in to \
                 the cluster and pass --context"
            ));
        }
        let has_masters = masters().next().is_some();
        let mut candidates = self.hosts.iter().filter(|(name, _)| match has_masters {
            true => masters().any(|(master, _)| master == *name),
            false => self.config.nodes[*name].roles.is_none(),
        });
        let found = match self.restores {
            true => candidates.find(|(_, host)| host.as_ref().is_ok_and(|it| it.enrolled.is_none())),
            false => candidates.next(),
        };
        found.map(|(name, _)| name).ok_or_else(|| match self.restores {
            true => {
                "a restore needs a blank host with the master role, and none answers\nRebuild one, or run \
                     `saltern reset` on it"
                    .into()
            }
            false => "no node that has `ssh` can be the master\nAdd master to the roles of one".into(),
        })
    }

    fn joining(&self, name: &NodeName, host: &Host, is_first: bool) -> Result<Option<Joining>, String> {
        const RESET: &str = "Correct `ssh`, or run `saltern reset` there";
        let ca: Option<Digest> = self.cluster.map(|it| it.about.fingerprint);
        match (&host.enrolled, self.member(name)) {
            (Some((_, own)), _) if ca.is_some_and(|ca| ca != *own) => {
                Err(format!("it is a node of another cluster\n{RESET}"))
            }
            (Some((own, _)), _) if own != name => Err(format!("it is the node {own}\n{RESET}")),
            _ if is_first && (host.has_store || host.enrolled.is_none()) => Ok(None),
            // It may have outlived the masters. The restored cluster will tell.
            (Some(_), _) if ca.is_none() && self.restores => Ok(None),
            (Some(_), _) if ca.is_none() => Err(format!(
                "it is a node of a cluster whose master is on none of these hosts\n{RESET}. If that cluster has lost \
                 its masters, add --restore"
            )),
            (_, Some(member)) if matches!(member.stage, Stage::Leaving | Stage::Revoked) => {
                Err(format!("it is being removed\nFinish that with `saltern node remove {name}`"))
            }
            (_, Some(member)) if member.stage == Stage::Kubeadm && !self.replaces => {
                Err("kubeadm still has it\nRun `saltern join TOKEN --adopt` there".into())
            }
            (Some(_), None) => Err("it was removed from the cluster, and has kept what it had\nTake it out of cluster.yaml, or run \
                 `saltern reset` there".into()),
            (Some(_), Some(member)) => Ok((!is_serving(member)).then_some(Joining::Again)),
            (None, None) => Ok(Some(Joining::New)),
            (None, Some(member)) if member.connected => {
                Err(format!("the node {name} runs on another machine than this\nCorrect `ssh`"))
            }
            (None, Some(_)) if self.replaces || self.restores => Ok(Some(Joining::Replacement)),
            (None, Some(member)) if host.has_key && member.stage == Stage::Joining => {
                Ok(Some(Joining::Again))
            }
            (None, Some(_)) => Err(format!(
                "the cluster has a node {name}, and this machine is blank\nIf it is that node rebuilt, add --replace"
            )),
        }
    }
}

fn is_serving(node: &Node) -> bool {
    node.stage == Stage::Joined && node.connected
}

#[cfg(test)]
mod tests;
