//! `pillar` and `render`: what a node would be given, from the master or from a file alone.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use saltern_master::{Renderer, Rendering, admin::Request};
use saltern_model::{NodeName, Plan, closest};
use saltern_pillar::{
    node::{Inputs, placeholder},
    offline,
};
use serde_json::Value;

use crate::{
    admin,
    config_file::ConfigFile,
    display::{plan, yaml},
    output::{self, Out, say, usage},
};

#[derive(clap::Args)]
struct Subject {
    node: NodeName,
    /// Work from this file and the states/ and pillar/ beside it, with no master or bundle
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Prints a node's pillar, with secrets masked
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern pillar w1 --config cluster.yaml")]
pub struct PillarArgs {
    #[command(flatten)]
    subject: Subject,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

/// Prints a node's plan with the bodies of its files, with secrets masked
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern render cp1\n  saltern render cp1 --out dot | dot -Tsvg > cp1.svg"
)]
pub struct RenderArgs {
    #[command(flatten)]
    subject: Subject,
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

pub fn pillar(PillarArgs { subject, out }: PillarArgs) -> Result<ExitCode> {
    let pillar: Value = match &subject.config {
        Some(path) => offline(path, &subject.node)?.masked_pillar().map_err(usage)?,
        None => admin::block_on(admin::ask(Request::Pillar(subject.node)))?,
    };
    match out {
        Out::Json => output::json(&pillar)?,
        Out::Text => say(yaml::document(&pillar)),
    }
    Ok(ExitCode::SUCCESS)
}

pub fn render(RenderArgs { subject, out }: RenderArgs) -> Result<ExitCode> {
    let plan: Plan = match &subject.config {
        Some(path) => offline(path, &subject.node)?.masked_plan().map_err(usage)?,
        None => admin::block_on(admin::ask(Request::Render(subject.node)))?,
    };
    match out {
        Form::Json => output::json(&plan.states)?,
        Form::Dot => say(saltern_states::dot(&plan)),
        Form::Text => plan::show(&plan),
    }
    Ok(ExitCode::SUCCESS)
}

/// A name that the file does not list stands for the first node, if the file lists none with the master role.
fn offline(path: &Path, name: &NodeName) -> Result<Rendering> {
    let mut config = ConfigFile::read(Some(path))?.unwrap_or_else(ConfigFile::defaults).parse()?;
    if !config.nodes.contains_key(name) {
        let has_first = config
            .nodes
            .values()
            .flat_map(|node| &node.roles)
            .any(|roles| roles.contains(&saltern_model::Role::Master));
        let roles = (!has_first).then(|| saltern_model::Role::ALL.into());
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
    let renderer =
        Renderer::load(beside, inventory.nodes.keys().map(|name| (name, &facts))).map_err(usage)?;
    let (keys, manifest) = (&placeholder::keys(), &placeholder::manifest(&config));
    Ok(renderer.prepare(Inputs {
        config: &config,
        inventory: &inventory,
        keys,
        manifest,
        name,
        entry,
        facts: &facts,
    }))
}
