//! From what a smoke test found to the first broken hops, and the likely cause of each. Pure.
//!
//! A hop that fails because an earlier one does is not named.

use std::net::IpAddr;

use saltern_model::{Cni, Component, NodeName, ports};
use saltern_pillar::config::Config;
use saltern_wire::dial::Miss;

use super::hops::{Findings, Hop, Scope};
use crate::clients::kube::test_pods::Progress;

/// In the order in which a workload meets them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Create,
    Schedule,
    Start,
    Logs,
    Exec,
    Network,
    Service,
    NodePort,
    Dns,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub stage: Stage,
    /// The node that is at fault, where that is known.
    pub node: Option<usize>,
    pub symptom: String,
    pub cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cause {
    /// With the remedy.
    pub text: String,
    /// A component has said so, so there is little point in waiting.
    pub is_certain: bool,
}

fn certain(text: String) -> Cause {
    Cause { text, is_certain: true }
}

fn likely(text: String) -> Cause {
    Cause { text, is_certain: false }
}

pub struct Diagnosis<'a> {
    pub config: &'a Config,
    pub found: &'a Findings,
}

impl Diagnosis<'_> {
    /// By stage.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> = (0..self.found.nodes.len()).filter_map(|node| self.of_pod(node)).collect();
        if let (Some(Err(why)), true) = (&self.found.service, self.found.nodes[0].pod.is_ok()) {
            let symptom = format!("the test Service was not created: {why}");
            let cause =
                certain("See to the quota, the admission rule or the range that the API names.".into());
            problems.push(Problem { stage: Stage::Service, node: None, symptom, cause });
        }
        problems.extend(self.found.hops.iter().filter_map(|(hop, miss)| self.of_hop(*hop, miss.as_ref()?)));
        problems.sort_by_key(|problem| problem.stage);
        problems
    }

    /// Whether the fault is that of the joining node. What fails on the other nodes too is not.
    pub fn fails_the_join(&self, problem: &Problem) -> bool {
        let (found, peers) = (self.found, 1..self.found.nodes.len());
        let works_elsewhere =
            |hop: &dyn Fn(usize) -> Hop| peers.clone().any(|peer| found.has_passed(hop(peer)));
        let is_own = problem.node == Some(0);
        match problem.stage {
            Stage::Create => false,
            _ if found.scope != Scope::Join => {
                problem.stage != Stage::Service || matches!(found.service, Some(Ok(_)))
            }
            Stage::Schedule | Stage::Start | Stage::NodePort => is_own,
            Stage::Logs => is_own && (peers.is_empty() || works_elsewhere(&Hop::Logs)),
            Stage::Exec => is_own && (peers.is_empty() || works_elsewhere(&Hop::Exec)),
            Stage::Service => {
                let has_worked = |hop: &Hop| matches!(hop, Hop::Service { .. }) && found.has_passed(*hop);
                is_own && (peers.is_empty() || found.hops.keys().any(has_worked))
            }
            Stage::Dns => is_own && works_elsewhere(&Hop::Dns),
            Stage::Network => {
                let is_among_peers = |hop: &Hop| matches!(hop, Hop::Pod { from: 1.., to: 1.., .. });
                let peers_fail = found.hops.keys().any(|hop| is_among_peers(hop) && found.has_failed(*hop));
                let is_unclear = problem.node.is_none() && !peers_fail;
                (is_own || is_unclear) && !peers.clone().any(|peer| found.are_linked(0, peer))
            }
        }
    }

    fn name(&self, node: usize) -> &NodeName {
        &self.found.nodes[node].name
    }

    /// The first of these that is down on the node.
    fn down(&self, node: usize, components: &[Component]) -> Option<Cause> {
        let name = self.name(node);
        let Some(probes) = self.found.evidence.probes.get(name)? else {
            return Some(certain(format!(
                "{name} does not answer: check that it is on, and `systemctl status saltern-agent` there."
            )));
        };
        components.iter().find_map(|it| Some(is_down(*it, name, probes.get(it)?.as_ref()?)))
    }

    /// If no node that runs it has a healthy one.
    fn down_everywhere(&self, component: Component) -> Option<Cause> {
        let probes = self.found.evidence.probes.iter();
        let all = probes.filter_map(|(name, probes)| Some((name, probes.as_ref()?.get(&component)?)));
        let down: Option<Vec<_>> =
            all.map(|(name, why)| Some(is_down(component, name, why.as_ref()?))).collect();
        down?.into_iter().next()
    }

    fn of_pod(&self, node: usize) -> Option<Problem> {
        let name = self.name(node);
        let (stage, symptom, cause) = match &self.found.nodes[node].pod {
            Ok(Progress::Running { .. }) => return None,
            Err(why) => {
                let refused =
                    || likely(format!("{why}. See to the quota or the admission rule, if it names one."));
                let lacks_account = why.contains("serviceaccount");
                let cause = self.down_everywhere(Component::ControllerManager).filter(|_| lacks_account);
                (
                    Stage::Create,
                    format!("the test pod for {name} was not created"),
                    cause.unwrap_or_else(refused),
                )
            }
            Ok(Progress::Unscheduled(reason)) => {
                let cause = match reason {
                    Some(reason) => certain(format!("The scheduler says: {reason}")),
                    None => self.down_everywhere(Component::Scheduler).unwrap_or_else(|| {
                        likely("No scheduler has looked at it: see `journalctl -u kube-scheduler` on the control plane.".into())
                    }),
                };
                (Stage::Schedule, format!("the test pod for {name} is not scheduled"), cause)
            }
            Ok(Progress::Starting(reason)) => {
                let said = reason.as_ref().or(self.found.evidence.warnings.get(&node)).map(|said| {
                    let is_missing = ["ErrImageNeverPull", "/opt/cni/bin", "no such file"]
                        .iter()
                        .any(|it| said.contains(it));
                    let remedy = if is_missing {
                        "Run `saltern highstate`"
                    } else {
                        "See `journalctl -u kubelet` there"
                    };
                    certain(format!("The kubelet says: {said}. {remedy}."))
                });
                let down = self.down(node, &[Component::Containerd, Component::ApiProxy, Component::Kubelet]);
                let silent =
                    || likely(format!("The kubelet gives no reason: see `journalctl -u kubelet` on {name}."));
                (
                    Stage::Start,
                    format!("the test pod on {name} does not start"),
                    down.or(said).unwrap_or_else(silent),
                )
            }
        };
        Some(Problem { stage, node: Some(node), symptom, cause })
    }

    fn of_hop(&self, hop: Hop, miss: &Miss) -> Option<Problem> {
        let found = self.found;
        let (stage, node, symptom, cause) = match hop {
            Hop::Host { .. } => return None,
            Hop::Logs(node) => {
                let name = self.name(node);
                let cause = self.down(node, &[Component::Kubelet, Component::Containerd]).unwrap_or_else(|| {
                    likely(match miss.to_string() {
                        said if said.contains("orbidden") || said.contains("nauthorized") || said.contains("x509") => {
                            "The API server and the kubelet do not trust each other: run `saltern highstate`.".into()
                        }
                        _ => format!("A firewall may keep the API servers from TCP {} on {name}.", ports::KUBELET),
                    })
                });
                (Stage::Logs, Some(node), format!("`kubectl logs` fails on {name}"), cause)
            }
            Hop::Exec(node) if found.has_failed(Hop::Logs(node)) => return None,
            Hop::Exec(node) => {
                let name = self.name(node);
                let cause = self.down(node, &[Component::Containerd]).unwrap_or_else(|| {
                    likely(format!(
                        "Unless an admission rule refuses it, see `journalctl -u containerd` on {name}."
                    ))
                });
                (Stage::Exec, Some(node), format!("`kubectl exec` fails on {name}"), cause)
            }
            Hop::Pod { from, to, address } => {
                let (node, cause) = self.of_link(from, to, address, miss);
                let (from, to) = (self.name(from), self.name(to));
                (
                    Stage::Network,
                    node,
                    format!("a pod on {from} does not reach one on {to} at {address}"),
                    cause,
                )
            }
            Hop::Service { from, .. } if self.is_cut_off(from) => return None,
            Hop::Service { from, address } => {
                let symptom = format!("a pod on {} does not reach the Service at {address}", self.name(from));
                (Stage::Service, Some(from), symptom, self.of_service(from))
            }
            Hop::NodePort { to, .. } if self.is_cut_off(to) || self.lacks_services(to) => return None,
            Hop::NodePort { from, to, address } => {
                let (name, is_local) = (self.name(to), from == to);
                let is_from_afar = |it: &Hop| matches!(*it, Hop::NodePort { from, to: t, address: a } if from != t && (t, a) == (to, address));
                if is_local && found.hops.keys().any(is_from_afar) {
                    return None;
                }
                let cause = likely(match found.has_passed(Hop::NodePort { from: to, to, address }) {
                    true => format!(
                        "It answers on {name} itself, so a firewall there or on the way drops the NodePorts: open them."
                    ),
                    false => format!(
                        "kube-proxy on {name} does not serve that address, or a firewall there drops the NodePorts: see \
                         `nft list ruleset`, and run `systemctl restart kube-proxy` there."
                    ),
                });
                (
                    Stage::NodePort,
                    Some(to),
                    format!("{} does not reach the NodePort on {name} at {address}", self.name(from)),
                    cause,
                )
            }
            Hop::Dns(from) if self.is_cut_off(from) || self.lacks_services(from) => return None,
            Hop::Dns(from) => {
                let pods = "`kubectl -n kube-system describe deployment,pods -l k8s-app=kube-dns`";
                let cause = match miss {
                    _ if found.evidence.lacks_dns_pods => certain(format!("CoreDNS has no ready pod: see {pods}, and run `saltern highstate`.")),
                    Miss::WrongAnswer(_) => likely(
                        "CoreDNS has lost the API, or its Corefile was edited: see `kubectl -n kube-system logs -l k8s-app=kube-dns`.".into(),
                    ),
                    _ => likely("CoreDNS is ready and Services work, so a NetworkPolicy or a firewall may drop UDP 53 to its pods.".into()),
                };
                (
                    Stage::Dns,
                    Some(from),
                    format!("a pod on {} cannot look up a Service", self.name(from)),
                    cause,
                )
            }
        };
        Some(Problem { stage, node, symptom: format!("{symptom}: {miss}"), cause })
    }

    /// Whether its pod misses another node's altogether. Large packets do not matter to the later hops.
    fn is_cut_off(&self, node: usize) -> bool {
        self.found.hops.iter().any(|(hop, miss)| {
            matches!(hop, Hop::Pod { from, .. } if *from == node)
                && miss.as_ref().is_some_and(|miss| !matches!(miss, Miss::TooLarge { .. }))
        })
    }

    fn lacks_services(&self, node: usize) -> bool {
        let is_its = |hop: &Hop| matches!(hop, Hop::Service { from, .. } if *from == node);
        self.found.hops.keys().any(|hop| is_its(hop) && self.found.has_failed(*hop))
    }

    /// What a host sends is not forwarded by that host. So if only one end's host reaches the other's pod, the
    /// fault is in that end's forwarding, or in its way back.
    fn of_link(&self, from: usize, to: usize, address: IpAddr, miss: &Miss) -> (Option<usize>, Cause) {
        if let Some((node, cause)) =
            [from, to].into_iter().find_map(|node| Some((node, self.down(node, &[Component::Addons])?)))
        {
            return (Some(node), cause);
        }
        let host_reaches = |one, other| {
            self.found.hops.iter().any(|(hop, miss)| {
                miss.is_none()
                    && matches!(*hop, Hop::Host { from, to, address: at } if (from, to) == (one, other) && at.is_ipv4() == address.is_ipv4())
            })
        };
        let cni = self.config.networks.cni;
        let text = match (miss, host_reaches(from, to), host_reaches(to, from)) {
            (Miss::TooLarge { mtu, largest }, ..) => {
                let setting = if cni == Cni::None { "your CNI's MTU" } else { "networks.mtu" };
                format!(
                    "The network between the nodes carries smaller packets than their interfaces say: mend it, or lower {setting} by {}.",
                    mtu.saturating_sub(*largest)
                )
            }
            (Miss::NoUdp, ..) => "A firewall on the nodes or between them drops the pods' UDP.".into(),
            _ if cni == Cni::None => "The pod network is that of your CNI: see its pods and their logs.".into(),
            (_, one, other) if one != other => {
                let node = if one { from } else { to };
                let sysctl = if address.is_ipv4() { "net.ipv4.ip_forward" } else { "net.ipv6.conf.all.forwarding" };
                let text = format!(
                    "{} does not forward pods' traffic: look there for a forward chain that drops it, with `nft list \
                     ruleset`. `saltern highstate` puts back its routes and {sysctl}.{}",
                    self.name(node),
                    if self.config.networks.policy { " If only new pods are cut off, restart saltern-addons there." } else { "" }
                );
                return (Some(node), likely(text));
            }
            _ if cni == Cni::Vxlan => format!("A firewall on the nodes or between them may drop UDP {}, or forwarded packets.", ports::VXLAN),
            _ => "The network between the nodes may drop packets with the pods' addresses, as most clouds do: allow them, or set \
                  networks.cni to vxlan. Otherwise a firewall on both nodes drops what they forward."
                .into(),
        };
        (None, likely(text))
    }

    fn of_service(&self, node: usize) -> Cause {
        let name = self.name(node);
        if self.found.evidence.lacks_endpoints {
            return self.down_everywhere(Component::ControllerManager).unwrap_or_else(|| {
                likely("The Service has no endpoints: see `journalctl -u kube-controller-manager` on the control plane.".into())
            });
        }
        if !self.config.kubernetes.proxy_enabled {
            return likely("kube-proxy is turned off in cluster.yaml: see to what takes its place.".into());
        }
        self.down(node, &[Component::KubeProxy, Component::ApiProxy, Component::Addons]).unwrap_or_else(|| {
            likely(format!(
                "kube-proxy on {name} has not written its rules, or a forward chain there drops the traffic: see \
                 `journalctl -u kube-proxy` and `nft list ruleset`, and run `saltern highstate`."
            ))
        })
    }
}

fn is_down(component: Component, node: &NodeName, why: &str) -> Cause {
    certain(format!(
        "{component} on {node} is down ({why:.200}): see `journalctl -u {component}` there, and run `saltern highstate`."
    ))
}

/// One entry for each cause, with the first of its symptoms.
pub fn summarise<'a>(problems: impl IntoIterator<Item = &'a Problem>) -> Vec<String> {
    let mut causes: Vec<(&Problem, usize)> = Vec::new();
    for problem in problems {
        match causes.iter_mut().find(|(first, _)| first.cause == problem.cause) {
            Some((_, more)) => *more += 1,
            None => causes.push((problem, 0)),
        }
    }
    let describe = |(problem, more): (&Problem, usize)| {
        let more = if more == 0 { String::new() } else { format!(" (and {more} more like it)") };
        format!("{}{more}\n{}", problem.symptom, problem.cause.text)
    };
    causes.into_iter().map(describe).collect()
}
