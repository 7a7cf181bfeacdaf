//! Trying each host that is to change, before any does.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::join_all;
use saltern_api::hosts::Order;
use saltern_model::{Expectation, NodeName, Peer, bundle::Manifest};
use saltern_pillar::{
    inventory::{Entry, Inventory},
    node,
    place::{Unplaced, first_networks, place},
};

use super::{
    Up,
    plan::{Cluster, Joining, Plan},
};
use crate::admin;

/// What enrollment allows.
const MAX_SKEW_SECONDS: u64 = 120;
/// Enough other nodes to try a firewall with.
const PEERS: usize = 8;

impl Up {
    /// Adds what it finds to the plan's problems. `held` are the cluster's bundles.
    pub async fn check(&self, plan: &mut Plan, cluster: Option<&Cluster>, held: Vec<Manifest>) -> Result<()> {
        let first = plan.first.as_ref().and_then(|name| self.hosts.get(name));
        let mut manifests: BTreeMap<_, _> =
            self.bundles.iter().map(|(arch, it)| (arch.clone(), it.manifest().clone())).collect();
        manifests.extend(held.into_iter().map(|it| (it.arch.clone(), it)));
        if let Some(first) = first.filter(|first| !manifests.contains_key(&first.about.facts.arch)) {
            let found: Option<Manifest> = first.ask(&Order::FindBundle).await?;
            if found.is_none() {
                plan.notes.push("there is no bundle, so the first node downloads its parts. Air-gapped, give one with --bundle".into());
            }
            manifests.insert(first.about.facts.arch.clone(), found.unwrap_or_default());
        }
        let (version, ahead) = match cluster {
            Some(cluster) => {
                (cluster.about.version.as_deref(), Some(admin::now().await? - saltern_wire::now()))
            }
            None => (first.map(|it| it.about.version.as_str()), first.map(|it| it.ahead)),
        };

        let mut inventory = cluster.map(inventory).unwrap_or_default();
        let names: Vec<_> = plan.first.iter().chain(plan.joins.keys()).cloned().collect();
        let mut orders = Vec::new();
        for (name, host) in names.iter().filter_map(|name| Some((name, self.hosts.get(name)?))) {
            let arch = &host.about.facts.arch;
            if let Some(version) = version.filter(|version| *version != host.about.version) {
                plan.refuse(name, format_args!(
                    "the master runs saltern {version}, and this would be {}\nGive that release with --binary, or run \
                     `saltern upgrade --binary` first",
                    host.about.version
                ));
            }
            if let Some(skew) =
                ahead.map(|it| it.abs_diff(host.ahead)).filter(|skew| *skew > MAX_SKEW_SECONDS)
            {
                plan.refuse(name, format_args!(
                    "its clock and the master's are {skew} s apart\nSet the wrong one: `timedatectl set-ntp true`, or `date -s`"
                ));
            }
            let manifest = manifests.get(arch).cloned().unwrap_or_else(|| {
                if first.is_some() || cluster.is_some() {
                    plan.refuse(name, format_args!(
                        "there is no bundle for {arch}\nMake one with `saltern bundle build --arch {arch}`, and give it with --bundle"
                    ));
                }
                Manifest::default()
            });
            if !manifest.versions.is_empty() && !self.config.kubernetes.accepts(manifest.kubernetes()) {
                plan.refuse(name, format_args!(
                    "its bundle has Kubernetes {}, which kubernetes.version does not ask for\nChange that, or give another bundle",
                    manifest.kubernetes()
                ));
            }
            // One that has begun has saltern's own things in place, and is checked when it goes on.
            if plan.joins.get(name) != Some(&Joining::Again) && !host.about.has_store {
                let expected = Box::new(self.expectation(plan, &mut inventory, name, &manifest));
                let ssh = self.config.access.ssh.clone();
                orders.push((name, host, Order::Check { expected, ssh, overrides: self.overrides.clone() }));
            }
        }
        #[cfg(feature = "node")]
        if first.is_some() && self.restore.is_none() {
            self.check_trees(plan, &inventory);
        }
        let answers = join_all(orders.iter().map(|(_, host, order)| host.ask::<Vec<String>>(order))).await;
        for ((name, ..), found) in orders.iter().zip(answers) {
            found
                .unwrap_or_else(|error| vec![format!("{error:#}")])
                .iter()
                .for_each(|it| plan.refuse(name, it));
        }
        Ok(())
    }

    /// Renders each node's plan. A cluster that runs does that itself, when the folder is applied.
    #[cfg(feature = "node")]
    fn check_trees(&self, plan: &mut Plan, inventory: &Inventory) {
        use saltern_pillar::node::{Inputs, placeholder};

        let (config, contents) = (&self.config, &self.folder.contents);
        let trees = [&contents.states, &contents.pillar]
            .map(|files| files.iter().map(|(path, body)| (path, body.0.clone())).collect());
        let placed = || inventory.nodes.iter().filter(|(_, entry)| !entry.addresses.is_empty());
        let nodes = || placed().map(|(name, entry)| (name, entry, &self.hosts[name].about.facts));
        let renderer = saltern_master::Renderer::new(trees, nodes());
        let (keys, manifest, blocked) =
            (&placeholder::keys(), &placeholder::manifest(config), &Default::default());
        for (name, entry, facts) in nodes() {
            let rendering =
                renderer.prepare(Inputs { config, inventory, keys, manifest, name, entry, facts, blocked });
            let problem = rendering.problem();
            if let Some(problem) = problem.filter(|new| plan.problems.iter().all(|(_, known)| known != new)) {
                plan.refuse(name, problem);
            }
        }
    }

    /// Places the node as the master will, and enters it.
    fn expectation(
        &self,
        plan: &mut Plan,
        inventory: &mut Inventory,
        name: &NodeName,
        manifest: &Manifest,
    ) -> Expectation {
        let (config, facts, is_first) =
            (&self.config, &self.hosts[name].about.facts, plan.first.as_ref() == Some(name));
        let granted =
            inventory.nodes.remove(name).map_or_else(|| plan.default_roles(name), |former| former.roles);
        let mut placed = || {
            if config.networks.control_plane.is_empty() && inventory.control_plane.is_empty() {
                inventory.control_plane = first_networks(config, name, facts)?;
            }
            place(config, inventory, name, &granted, facts)
        };
        let entry = placed().unwrap_or_else(|(Unplaced::NotYet(reason) | Unplaced::Refused(reason))| {
            plan.refuse(name, reason);
            Entry { roles: config.roles(name, &granted).clone(), ..Entry::default() }
        });
        let mut expected = node::expectation(config, name, &entry, manifest);
        // Once there is a cluster, its nodes hold these addresses.
        if is_first && self.restore.is_none() {
            expected.load_balancers.clone_from(&config.networks.load_balancers);
        } else {
            expected.vips.clear();
        }
        let peer = |it: &Entry| Peer {
            roles: it.roles.clone(),
            addresses: it.addresses.clone(),
            workload_addresses: it.workload_addresses.clone(),
            ..Peer::default()
        };
        expected.nodes = inventory.nodes.values().take(PEERS).map(peer).collect();
        inventory.nodes.insert(name.clone(), entry);
        expected
    }
}

fn inventory(cluster: &Cluster) -> Inventory {
    let entry = |node: &saltern_api::Node| Entry {
        roles: node.roles.clone(),
        addresses: node.addresses.clone(),
        pod_cidrs: node.pod_cidrs.clone(),
        ..Entry::default()
    };
    let nodes = cluster.nodes.iter().map(|(name, node)| (name.clone(), entry(node))).collect();
    Inventory { control_plane: cluster.about.control_plane.clone(), nodes, ..Inventory::default() }
}
