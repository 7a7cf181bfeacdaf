//! `lint`: all that keeps a folder's trees from compiling, with no master and no node.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::Result;
use saltern_model::{Address, Facts, Interface, NodeName, Os, Role, Roles};
use saltern_pillar::{
    config::{self, Config},
    mine,
    node::{Fleet, Inputs, Pillar, placeholder},
    offline,
};
use saltern_states::{Finding, Linter, Node, Severity, Sources, Tree, grains};
use serde_json::{Value, json};

use super::inspect::grain;
use crate::{
    config_file::ConfigFile,
    output::{self, Out, remark, say, usage},
};

/// Lists everything in a folder's states and pillar that saltern cannot use, with file and line
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern lint .\n  saltern lint /srv/salt --pillar-root /srv/pillar --grain os_family=RedHat"
)]
pub struct Args {
    /// A folder with states/, and pillar/ and cluster.yaml if there are any; or a tree of states itself
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The folder of pillar [default: pillar/ beside states/]
    #[arg(long, value_name = "DIR")]
    pillar_root: Option<PathBuf>,
    /// Suppose that the nodes have this grain, and otherwise those of Debian 13; may repeat
    #[arg(long, value_name = "KEY=VALUE", value_parser = grain)]
    grain: Vec<(String, Value)>,
    /// Exit with 1 for warnings too
    #[arg(long)]
    strict: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let folder = &args.folder;
    if let Some(missing) = args.pillar_root.iter().chain([folder]).find(|given| !given.is_dir()) {
        return Err(usage(format_args!("{} is not a folder", missing.display())));
    }
    let is_cluster = folder.join("states").is_dir() || folder.join("cluster.yaml").exists();
    let states_root = if is_cluster { folder.join("states") } else { folder.clone() };
    let pillar_root = args.pillar_root.clone().unwrap_or_else(|| folder.join("pillar"));
    let states = Tree::load_within(&states_root, folder).map_err(usage)?;
    let pillar =
        Tree::load_within(&pillar_root, args.pillar_root.as_ref().unwrap_or(folder)).map_err(usage)?;
    if !is_cluster && !states.files().any(|(path, _)| path.ends_with(".sls")) {
        return Err(usage(format_args!(
            "{} holds no states/ and no SLS file: name another folder",
            folder.display()
        )));
    }

    let mut linter = Linter::new(Sources { builtin: true, states, pillar });
    let nodes = nodes(&config(&folder.join("cluster.yaml"))?, &args.grain);
    nodes.iter().for_each(|(node, is_master)| linter.check(node, *is_master));
    nodes.last().into_iter().for_each(|(node, _)| linter.check_unmatched(node));
    let locate = |finding: Finding| {
        let path = finding
            .file
            .strip_prefix("pillar/")
            .map_or(states_root.join(&finding.file), |it| pillar_root.join(it));
        Finding { file: path.strip_prefix(".").unwrap_or(&path).display().to_string(), ..finding }
    };
    let findings: Vec<_> = linter.findings().into_iter().map(locate).collect();
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    match args.out {
        Out::Json => output::json(&findings)?,
        Out::Text => {
            findings.iter().for_each(say);
            let names = Vec::from_iter(nodes.iter().map(|(node, _)| &*node.id)).join(", ");
            remark(format_args!(
                "errors: {errors}, warnings: {}. Rendered for {names:.200}",
                findings.len() - errors
            ));
        }
    }
    Ok(output::exit(if args.strict { findings.is_empty() } else { errors == 0 }))
}

/// With a first node if the file lists none, and a worker that joins by token.
fn config(path: &Path) -> Result<Config> {
    let file = if path.exists() { ConfigFile::read(Some(path))? } else { None };
    let mut config = match file {
        Some(file) => file.parse()?,
        None => config::parse("cluster.yaml", config::DEFAULTS).map_err(usage)?.config,
    };
    let has_first = config.nodes.values().any(|node| node.roles.iter().any(|it| it.contains(&Role::Master)));
    let first = (!has_first).then(|| ("first", Some(Roles::from(Role::ALL))));
    for (name, roles) in first.into_iter().chain([("any-worker", None)]) {
        let node = config::Node { roles, settings: config.node_defaults.clone(), ..Default::default() };
        config.nodes.entry(name.parse()?).or_insert(node);
    }
    Ok(config)
}

fn facts(name: &NodeName) -> Facts {
    let os = Os {
        id: "debian".into(),
        name: "Debian GNU/Linux".into(),
        version_id: "13".into(),
        codename: "trixie".into(),
        id_like: Vec::new(),
    };
    let (hostname, fqdn) = (name.to_string(), name.to_string());
    let (arch, kernel_release, systemd_version) = ("amd64".into(), "6.12.0".into(), "257".into());
    let hardware =
        Facts { arch, cpus: 2, memory_mib: 4096, virtualization: "none".into(), ..placeholder::facts() };
    Facts { hostname, fqdn, os, kernel_release, systemd_version, ..hardware }
}

/// The nodes, each with whether it is the one that the cluster's states are rendered for.
fn nodes(config: &Config, supposed: &[(String, Value)]) -> Vec<(Node, bool)> {
    let (inventory, keys, manifest) =
        (offline::inventory(config), placeholder::keys(), placeholder::manifest(config));
    let facts_of = |name, entry: &saltern_pillar::inventory::Entry| {
        let held = |address: &std::net::IpAddr| Address { cidr: (*address).into(), tentative: false };
        let mut addresses: Vec<_> = entry.addresses.iter().map(held).collect();
        addresses.extend(addresses.is_empty().then(|| held(&[192, 0, 2, 1].into())));
        let interface =
            Interface { name: "eth0".into(), mtu: 1500, up: true, addresses, ..Interface::default() };
        Facts { interfaces: vec![interface], ..facts(name) }
    };
    let all = || inventory.nodes.iter().map(|(name, entry)| (name, entry, facts_of(name, entry)));
    let mine = Arc::new(Vec::from_iter(all().map(|(name, entry, facts)| mine::entry(name, entry, &facts))));
    let master = all().find(|(_, entry, _)| entry.roles.contains(&Role::Master)).map(|(name, ..)| name);
    let blocked = &Default::default();
    let node = |(name, entry, facts)| {
        let inputs = Inputs {
            config,
            inventory: &inventory,
            keys: &keys,
            manifest: &manifest,
            name,
            entry,
            facts: &facts,
            blocked,
        };
        let (pillar, mut grains) = (Pillar::new(inputs), grains(name.as_str(), &facts));
        supposed.iter().for_each(|(key, value)| grains[key] = value.clone());
        let (mut builtin, is_master) = (pillar.to_value(), master == Some(name));
        if is_master {
            builtin["fleet"] = json!(Fleet::new(config, &inventory, Vec::new()));
        }
        let (id, secrets, mine) = (name.to_string(), pillar.secrets(config), mine.clone());
        (
            Node { id, grains, builtin: Some(builtin), secrets, on_master: true, mine, ..Node::default() },
            is_master,
        )
    };
    all().map(node).collect()
}
