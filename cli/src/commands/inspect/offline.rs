//! What a node would be given, from a file alone.

use std::path::Path;

use anyhow::Result;
use saltern_master::{Renderer, Rendering};
use saltern_model::{NodeName, Plan, Role, closest};
use saltern_pillar::{
    node::{Fleet, Inputs, placeholder},
    offline,
};
use serde_json::Value;

use crate::{
    config_file::ConfigFile,
    output::{self, usage},
};

pub fn pillar(path: &Path, node: NodeName, grains: &[(String, Value)]) -> Result<Value> {
    suppose(path, Some(node), grains)?.0.masked_pillar().map_err(usage)
}

/// With no node, the cluster-wide one.
pub fn plan(path: &Path, node: Option<NodeName>, grains: &[(String, Value)]) -> Result<Plan> {
    let is_of_cluster = node.is_none();
    let (rendering, fleet) = suppose(path, node, grains)?;
    let plan = if is_of_cluster { rendering.cluster_plan(&fleet) } else { rendering.plan() };
    Ok(plan.map_err(usage)?.masked())
}

/// A name that the file does not list stands for the first node, if the file lists none with the master role.
/// So does no name.
fn suppose(path: &Path, name: Option<NodeName>, grains: &[(String, Value)]) -> Result<(Rendering, Fleet)> {
    let mut config = ConfigFile::read(Some(path))?.unwrap_or_else(ConfigFile::defaults).parse()?;
    let first =
        config.nodes.iter().find(|(_, node)| node.roles.iter().any(|roles| roles.contains(&Role::Master)));
    let has_first = first.is_some();
    let name = &match name.or(first.map(|(name, _)| name.clone())) {
        Some(name) => name,
        None => "first".parse()?,
    };
    if !config.nodes.contains_key(name) {
        let roles = (!has_first).then(|| Role::ALL.into());
        let meant = closest(name.as_str(), config.nodes.keys().map(NodeName::as_str));
        output::remark(format_args!(
            "note: the file does not list {name}{}, so it is shown as {}",
            meant.map(|meant| format!(" (but does list {meant})")).unwrap_or_default(),
            if has_first { "a worker that joins by token" } else { "the first node" },
        ));
        let node = saltern_pillar::config::Node {
            roles,
            settings: config.node_defaults.clone(),
            ..Default::default()
        };
        config.nodes.insert(name.clone(), node);
    }
    let (inventory, facts) = (offline::inventory(&config), placeholder::facts());
    let entry = inventory
        .nodes
        .get(name)
        .ok_or_else(|| usage(format_args!("there is no pod range left for {name}")))?;
    let beside = path.parent().unwrap_or(Path::new("."));
    let renderer = Renderer::load(beside, inventory.nodes.iter().map(|(name, entry)| (name, entry, &facts)))
        .map_err(usage)?;
    let (keys, manifest) = (&placeholder::keys(), &placeholder::manifest(&config));
    let mut rendering = renderer.prepare(Inputs {
        config: &config,
        inventory: &inventory,
        keys,
        manifest,
        name,
        entry,
        facts: &facts,
        blocked: &Default::default(),
    });
    if grains.is_empty() && beside.join("states").is_dir() {
        output::remark(
            "note: the node's grains are not known here: give those that your states use with --grain",
        );
    }
    for (name, value) in grains {
        rendering.suppose_grain(name, value.clone());
    }
    Ok((rendering, Fleet::new(&config, &inventory, Vec::new())))
}
