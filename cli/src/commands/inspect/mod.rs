//! `pillar` and `render`: what a node would be given, from the master or from a file alone.

#[cfg(feature = "node")]
mod offline;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use saltern_api::Request;
use saltern_model::{NodeName, Plan};
use serde_json::Value;

use crate::{
    admin,
    display::plan,
    output::{self, Out, say},
};

#[cfg(not(feature = "node"))]
const NO_RENDERER: &str =
    "this saltern is a client only, and cannot render: leave out --config to ask the master";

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
pub fn grain(text: &str) -> Result<(String, Value), &'static str> {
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
        #[cfg(feature = "node")]
        Some(path) => offline::pillar(path, node, &offline.grain)?,
        #[cfg(not(feature = "node"))]
        Some(_) => return Err(output::usage(NO_RENDERER)),
        None => admin::block_on(admin::ask(Request::Pillar(node)))?,
    };
    match out {
        Out::Json => output::json(&pillar)?,
        Out::Text => say(saltern_states::to_yaml(&pillar)),
    }
    Ok(ExitCode::SUCCESS)
}

pub fn render(RenderArgs { node, offline, out, .. }: RenderArgs) -> Result<ExitCode> {
    let plan: Plan = match &offline.config {
        #[cfg(feature = "node")]
        Some(path) => offline::plan(path, node, &offline.grain)?,
        #[cfg(not(feature = "node"))]
        Some(_) => return Err(output::usage(NO_RENDERER)),
        None => admin::block_on(admin::ask(node.map_or(Request::RenderCluster, Request::Render)))?,
    };
    match out {
        Form::Json => output::json(&plan.states)?,
        Form::Dot => say(saltern_states::dot(&plan)),
        Form::Text => plan::show(&plan),
    }
    Ok(ExitCode::SUCCESS)
}
