//! `pillar` and `render`: what a node would be given, from the master or from a file alone.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use saltern_api::Request;
use saltern_master::{Renderer, Rendering};
use saltern_model::{NodeName, Plan, Role, closest};
use saltern_pillar::{
    node::{Fleet, Inputs, placeholder},
    offline,
};
use serde_json::Value;

use crate::{
    admin,
    config_file::ConfigFile,
    display::plan,
    output::{self, Out, say, usage},
};

#[derive(clap::Args)]
struct Offline {
    /// Work from this file and the states/ and pillar/ beside it, with no master or bundle
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// With --config, suppose that the node has this grain; may repeat
    #[arg(long, value_name = "KEY=VALUE", requires = "config", value_parser = grain)]
    grain: Vec<(String, Value)>,
}

/// A whole number, a list or a map is read as JSON; a release such as 24.10 stays text.
fn grain(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as in os_family=Debian")?;
    let typed = serde_json::from_str(value).ok().filter(|typed: &Value| !typed.is_f64());
    Ok((name.into(), typed.unwrap_or_else(|| value.into())))
}

/// Prints a node's pillar, with secrets masked
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern pillar w1 --config cluster.yaml")]
pub struct PillarArgs {
    /// The node's name
    node: NodeName,
    #[command(flatten)]
    offline: Offline,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

/// Prints a node's plan with the bodies of its files, with secrets masked
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern render cp1\n  saltern render --cluster\n  saltern render w1 --config cluster.yaml --grain os_family=Debian\n  saltern render cp1 --out dot | dot -Tsvg > cp1.svg"
)]
pub struct RenderArgs {
    /// The node's name
    #[arg(required_unless_present = "cluster")]
    node: Option<NodeName>,
    /// Print the cluster-wide plan, of Kubernetes objects, instead of a node's
    #[arg(long, conflicts_with = "node")]
    cluster: bool,
    #[command(flatten)]
    offline: Offline,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    out: Form,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Text,
    Json,
    /// The graph, for Graphviz
    Dot,
}

pub fn pillar(PillarArgs { node, offline, out }: PillarArgs) -> Result<ExitCode> {
    let pillar: Value = match &offline.config {
        Some(path) => suppose(path, Some(node), &offline.grain)?.0.masked_pillar().map_err(usage)?,
        None => admin::block_on(admin::ask(Request::Pillar(node)))?,
    };
    match out {
        Out::Json => output::json(&pillar)?,
        Out::Text => say(saltern_states::to_yaml(&pillar)),
    }
    Ok(ExitCode::SUCCESS)
}

pub fn render(RenderArgs { node, cluster, offline, out }: RenderArgs) -> Result<ExitCode> {
    let plan: Plan = match &offline.config {
        Some(path) => {
            let (rendering, fleet) = suppose(path, node, &offline.grain)?;
            let plan = if cluster { rendering.cluster_plan(&fleet) } else { rendering.plan() };
            plan.map_err(usage)?.masked()
        }
        None => admin::block_on(admin::ask(node.map_or(Request::RenderCluster, Request::Render)))?,
    };
    match out {
        Form::Json => output::json(&plan.states)?,
        Form::Dot => say(saltern_states::dot(&plan)),
        Form::Text => plan::show(&plan),
    }
    Ok(ExitCode::SUCCESS)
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
