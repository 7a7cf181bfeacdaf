//! The first node, from nothing to a working cluster. Each step looks before it acts,
//! so the whole is finished by running it again.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Result, anyhow, bail};
use saltern_agent::{enroll::Candidate, facts, home::Enrollment};
use saltern_api::{About, Request, Rollout};
use saltern_bundle::Bundle;
use saltern_model::{Facts, NodeName, Role};
use saltern_pillar::{config::Config, inventory::Inventory, node, place};
use saltern_wire::Token;

use super::{bundle, join};
use crate::{
    admin,
    config_file::ConfigFile,
    display::{job, progress::step},
    install,
    output::{self, remark, say, usage},
    paths,
    preflight::Preflight,
};

const BUNDLE_FILE: &str = "saltern-bundle.tar";
const SHARED_DIR: &str = "/usr/local/share/saltern";

/// Makes this host the first node of a cluster; bootstrap.sh runs this
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo saltern bootstrap --config cluster.yaml --bundle saltern-bundle.tar"
)]
pub struct Args {
    /// The cluster's description [default: /etc/saltern/cluster.yaml if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The binaries and images [default: saltern-bundle.tar beside this program or in /usr/local/share/saltern, else one is built]
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// This node's name [default: the hostname]
    #[arg(long)]
    name: Option<NodeName>,
    #[command(flatten)]
    preflight: Preflight,
}

pub fn run(args: Args) -> Result<ExitCode> {
    install::require_root()?;
    admin::block_on(async {
        let file = match ConfigFile::read(args.config.as_deref())? {
            Some(file) => file,
            None => adopted_config().await?,
        };
        bootstrap(&args, &file, &file.parse()?).await
    })
}

/// With no file, a cluster that has begun keeps its config: the defaults would undo it.
async fn adopted_config() -> Result<ConfigFile> {
    let defaults = ConfigFile::defaults();
    if !saltern_master::store_path(Path::new(paths::MASTER_STATE)).exists() {
        return Ok(defaults);
    }
    if !Path::new(paths::BINARY).exists() {
        install::binary()?;
    }
    install::MASTER.start(false)?;
    let about: About = admin::ask(Request::About).await?;
    Ok(ConfigFile { text: about.config.unwrap_or(defaults.text), ..defaults })
}

async fn bootstrap(args: &Args, file: &ConfigFile, config: &Config) -> Result<ExitCode> {
    let began = Instant::now();
    let (facts, home) = (facts::gather(), paths::agent_home());
    let enrolled = home.read::<Enrollment>()?;
    let has_store = saltern_master::store_path(Path::new(paths::MASTER_STATE)).exists();
    if enrolled.is_some() && !has_store {
        bail!(
            "this host is a node of a cluster whose master's store is not in {}, and new keys would not fit that \
             cluster: put the store back, or run `saltern reset` and then `saltern restore` with a backup",
            paths::MASTER_STATE
        );
    }
    let name = choose_name(args.name.clone().or(enrolled.map(|enrolled| enrolled.name)), config, &facts)?;
    check_config(config, &name, &facts, has_store)?;

    let bundle = step("Find the bundle", async { find_bundle(args.bundle.as_deref(), config, true) }).await?;
    step("Check this host", async { check_host(args, config, &name, &facts, &bundle) }).await?;
    let has_new_binary = step("Start the master", async {
        let has_new_binary = install::binary()?;
        if !has_store {
            saltern_master::initialize(Path::new(paths::MASTER_STATE))?;
        }
        install::MASTER.start(has_new_binary).map(|()| has_new_binary)
    })
    .await?;
    let about: About = admin::ask(Request::About).await?;
    let proposal = file.proposal(Some(bundle.path()))?;
    let found =
        Request::Found { proposal: proposal.clone(), name: name.clone(), facts: Box::new(facts.clone()) };
    let token: Token =
        step("Give it the config and the bundle", admin::ask::<String>(found)).await?.parse()?;
    step(&format!("Enroll {name}"), async {
        let mut candidate = Candidate::new(home, token.masters.clone(), token.ca)?;
        candidate.proof = Some(token.proof());
        candidate.apply(&facts).await?;
        install::AGENT.start(has_new_binary)
    })
    .await?;

    if about.bootstrapped && (about.is_rolling_out || about.config.as_ref() != Some(&file.text)) {
        let rollout = Rollout { target: "*".into(), batch: None, preview: false, proposal: Some(proposal) };
        if !job::follow(admin::job(Request::Rollout(rollout)).await?, false).await?.succeeded {
            return Ok(ExitCode::FAILURE);
        }
    }
    file.install()?;
    let succeeded = join::follow().await?;
    if succeeded {
        farewell(config, &name, began);
    } else {
        remark("\nMend the cause above, then run bootstrap again: it goes on from here, with the same keys.");
    }
    Ok(output::exit(succeeded))
}

/// The hostname, or the name under which the config lists this host: its short or full name, or its address.
fn choose_name(given: Option<NodeName>, config: &Config, facts: &Facts) -> Result<NodeName> {
    let short = facts.hostname.split('.').next().unwrap_or_default();
    let by_name = [&facts.hostname, &facts.fqdn, short].into_iter().filter_map(|name| name.parse().ok());
    let by_address = config
        .nodes
        .iter()
        .filter(|(_, node)| node.addresses.iter().any(|address| facts.interface_with(*address).is_some()));
    let listed = by_name
        .filter(|name| config.nodes.contains_key(name))
        .chain(by_address.map(|(name, _)| name.clone()))
        .next();
    match given.or(listed) {
        Some(name) => Ok(name),
        None => facts.hostname.parse().map_err(|error| {
            usage(format_args!("the hostname cannot be the node's name: {error}. Choose one with --name"))
        }),
    }
}

pub fn find_bundle(given: Option<&Path>, config: &Config, may_build: bool) -> Result<Bundle> {
    let shared = Path::new(SHARED_DIR).join(BUNDLE_FILE);
    let beside = std::env::current_exe()?.with_file_name(BUNDLE_FILE);
    let path = given.unwrap_or(if beside.exists() { &beside } else { &shared });
    if may_build && given.is_none() && !path.exists() {
        std::fs::create_dir_all(SHARED_DIR)?;
        bundle::build_default(config, path).map_err(|error| match error.downcast_ref() {
            Some(saltern_bundle::Error::Download { .. } | saltern_bundle::Error::Tool { .. }) => anyhow!(
                "{error}\nThose options belong to `saltern bundle build`: run it where the files can be reached, \
                 and give its bundle here with --bundle"
            ),
            _ => error,
        })?;
    }
    Ok(Bundle::open(path)?)
}

/// What needs no bundle, which may take minutes to build.
fn check_config(config: &Config, name: &NodeName, facts: &Facts, has_begun: bool) -> Result<()> {
    let all = Role::ALL.into();
    if !config.roles(name, &all).contains(&Role::Master) {
        return Err(usage(format_args!(
            "nodes.{name}.roles lacks master, which the host that runs bootstrap needs: add it"
        )));
    }
    // Once it has begun the node's addresses are pinned, and the master is the judge of them.
    if has_begun {
        return Ok(());
    }
    let mut inventory = Inventory::default();
    if config.networks.control_plane.is_empty() {
        inventory.control_plane = place::first_networks(config, name, facts)?;
    }
    if let Err(place::Unplaced::Refused(reason)) = place::place(config, &inventory, name, &all, facts) {
        return Err(usage(reason));
    }
    let master = config.nodes.keys().find(|node| config.roles(node, &[].into()).contains(&Role::Master));
    if let Some(master) = master.filter(|_| !config.nodes.contains_key(name)) {
        remark(format_args!(
            "The config does not list this host, so it becomes {name}, with every role. If it is meant to be \
             {master}, stop this, run `saltern reset`, and pass --name {master}."
        ));
    }
    Ok(())
}

fn check_host(args: &Args, config: &Config, name: &NodeName, facts: &Facts, bundle: &Bundle) -> Result<()> {
    let (manifest, path) = (bundle.manifest(), bundle.path().display());
    if manifest.arch != facts.arch {
        bail!(
            "{path} is for {}, and this host is {1}: build one with `--arch {1}`",
            manifest.arch,
            facts.arch
        );
    }
    if !config.kubernetes.accepts(manifest.kubernetes()) {
        return Err(usage(format_args!(
            "{path} has Kubernetes {}, which kubernetes.version does not ask for: change that, or make another \
             with `saltern bundle build --config FILE` and give it with --bundle",
            manifest.kubernetes()
        )));
    }
    let roles = config.roles(name, &Role::ALL.into()).clone();
    args.preflight.run(&node::expectation(config, name, roles, manifest), config.access.ssh.as_deref())
}

fn farewell(config: &Config, name: &NodeName, began: Instant) {
    say(format_args!("\n{name} is set up, after {:.1} s.\n", began.elapsed().as_secs_f64()));
    if config.roles(name, &Role::ALL.into()).contains(&Role::ControlPlane) {
        say(
            "To use the cluster, as root:\n  export KUBECONFIG=/etc/kubernetes/admin.conf\n  kubectl get nodes\n",
        );
    }
    say(format_args!(
        "To add a node, copy {} to it, and run:\n  sudo saltern token create    # here\n  \
         sudo saltern join TOKEN      # there",
        paths::BINARY
    ));
}
