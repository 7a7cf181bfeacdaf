//! The first node, from nothing to a working cluster.

use std::{path::PathBuf, time::Instant};

use saltern_agent::{enroll::Candidate, home::Enrollment, kubeadm::Adoption};
use saltern_api::{About, Proposal, Request, Rollout, Trees};
use saltern_bundle::Bundle;
use saltern_model::{Facts, NodeName, Role};
use saltern_pillar::{
    config::{Config, DEFAULTS},
    inventory::{Entry, Inventory},
    node, place,
};
use saltern_wire::Token;

use crate::{
    Error, Host, Operator, Result, admin, bundle,
    config::{self, Source},
    error::{Context, fail, refuse},
    install::Service,
    join, paths,
    preflight::{self, Overrides},
};

pub struct Bootstrap {
    /// `None` keeps the config of a cluster that has begun, and gives a new one the defaults.
    pub config: Option<Source>,
    /// `None`: those on this host.
    pub trees: Option<Trees>,
    pub bundle: Option<PathBuf>,
    pub name: Option<NodeName>,
    pub overrides: Overrides,
}

/// Says whether the node is set up. If not, the operator has been shown why.
pub async fn run(host: &impl Host, operator: &impl Operator, asked: Bootstrap) -> Result<bool> {
    host.require_root()?;
    if host.agent_home().read::<Adoption>()?.is_some() {
        refuse!(
            "this host is half adopted: finish that with `saltern adopt`, or undo it with `saltern reset`"
        );
    }
    if !host.has_store()
        && ["manifests/kube-apiserver.yaml", "kubelet.conf"]
            .iter()
            .all(|it| host.path("/etc/kubernetes").join(it).exists())
    {
        refuse!(
            "kubeadm has a control plane on this host: take its cluster over with `saltern adopt`, or remove it \
             with `kubeadm reset`"
        );
    }
    let source = match asked.config {
        Some(source) => source,
        None => adopted_config(host, operator).await?,
    };
    let config = &source.parse(operator)?;
    let (began, facts, has_store) = (Instant::now(), host.facts(), host.has_store());
    let enrolled = host.agent_home().read::<Enrollment>()?;
    if enrolled.is_some() && !has_store {
        fail!(
            "this host is a node of a cluster whose master's store is not in {}, and new keys would not fit that \
             cluster: put the store back, or run `saltern reset` and then `saltern restore` with a backup",
            paths::MASTER_STATE
        );
    }
    let name = choose_name(asked.name.or(enrolled.map(|enrolled| enrolled.name)), config, &facts)?;
    let entry = check_config(operator, config, &name, &facts, has_store)?;

    let find = async { bundle::find(operator, asked.bundle.as_deref(), config, true) };
    let bundle = operator.step("Find the bundle", find).await?;
    let check = async {
        check_bundle(config, &facts, &bundle)?;
        bundle::check_suits(operator, &bundle, &source, config, has_store)?;
        let mut expected = node::expectation(config, &name, &entry, bundle.manifest());
        if has_store {
            // Any of its control-plane nodes may have it.
            expected.vips.clear();
        } else {
            expected.load_balancers.clone_from(&config.networks.load_balancers);
        }
        preflight::check(host, &asked.overrides, &expected, config.access.ssh.as_deref(), Vec::new())
    };
    operator.step("Check this host", check).await?;

    let start = async {
        let has_new_binary = host.install_binary(operator)?;
        if !has_store {
            saltern_master::initialize(&host.path(paths::MASTER_STATE))?;
        }
        host.start(Service::Master, has_new_binary).map(|()| has_new_binary)
    };
    let has_new_binary = operator.step("Start the master", start).await?;
    let about: About = admin::ask(host, Request::About).await?;

    let bundle = std::path::absolute(bundle.path()).context("find the bundle")?;
    let proposal = Proposal {
        file: source.name.clone(),
        text: source.text.clone(),
        bundle: Some(bundle),
        trees: asked.trees,
        ..Proposal::default()
    };
    let candidate = found(host, operator, proposal.clone(), &name, &facts).await?;
    join::enroll(host, operator, &candidate, &name, &facts, || Ok(has_new_binary)).await?;

    if about.bootstrapped && (about.is_rolling_out || about.config.as_ref() != Some(&source.text)) {
        let rollout = Rollout { target: "*".into(), proposal: Some(proposal), ..Rollout::default() };
        if !operator.follow(admin::job(host, Request::Rollout(rollout)).await?).await? {
            return Ok(false);
        }
    }
    config::install(host, &source.text)?;
    let succeeded = join::follow(host, operator).await?;
    if succeeded {
        show_next_steps(operator, config, &name, began);
    } else {
        operator.remark(
            "\nMend the cause above, then run bootstrap again: it goes on from here, with the same keys.",
        );
    }
    Ok(succeeded)
}

/// Gives the master that has just been started its config and bundle. The first node can then enroll.
pub(crate) async fn found(
    host: &impl Host,
    operator: &impl Operator,
    proposal: Proposal,
    name: &NodeName,
    facts: &Facts,
) -> Result<Candidate> {
    let found = Request::Found { proposal, name: name.clone(), facts: Box::new(facts.clone()) };
    let token: String = operator.step("Give it the config and the bundle", admin::ask(host, found)).await?;
    let token: Token = token.parse().map_err(|error| Error::Failed(format!("{error}")))?;
    let mut candidate = Candidate::new(host.agent_home(), token.masters.clone(), token.ca)?;
    candidate.proof = Some(token.proof());
    Ok(candidate)
}

/// With no file, a cluster that has begun keeps its config: the defaults would undo it.
async fn adopted_config(host: &impl Host, operator: &impl Operator) -> Result<Source> {
    let mut adopted = None;
    if host.has_store() {
        if !host.path(paths::BINARY).exists() {
            host.install_binary(operator)?;
        }
        host.start(Service::Master, false)?;
        adopted = admin::ask::<About>(host, Request::About).await?.config;
    }
    Ok(Source { name: paths::CONFIG.into(), text: adopted.unwrap_or_else(|| DEFAULTS.into()) })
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
            Error::Usage(format!("the hostname cannot be the node's name: {error}. Choose one with --name"))
        }),
    }
}

/// What needs no bundle, which may take minutes to build. Gives the node's entry, as far as it is known.
fn check_config(
    operator: &impl Operator,
    config: &Config,
    name: &NodeName,
    facts: &Facts,
    has_begun: bool,
) -> Result<Entry> {
    let all = Role::ALL.into();
    if !config.roles(name, &all).contains(&Role::Master) {
        refuse!("nodes.{name}.roles lacks master, which the host that runs bootstrap needs: add it");
    }
    // Once it has begun the node's addresses are pinned, and the master is the judge of them.
    let unplaced = Entry { roles: config.roles(name, &all).clone(), ..Entry::default() };
    if has_begun {
        return Ok(unplaced);
    }
    let mut inventory = Inventory::default();
    if config.networks.control_plane.is_empty() {
        inventory.control_plane =
            place::first_networks(config, name, facts).map_err(|reason| Error::Failed(reason.to_string()))?;
    }
    let entry = match place::place(config, &inventory, name, &all, facts) {
        Ok(entry) => entry,
        Err(place::Unplaced::NotYet(_)) => unplaced,
        Err(place::Unplaced::Refused(reason)) => return Err(Error::Usage(reason)),
    };
    let master = config.nodes.keys().find(|node| config.roles(node, &[].into()).contains(&Role::Master));
    if let Some(master) = master.filter(|_| !config.nodes.contains_key(name)) {
        operator.remark(format_args!(
            "The config does not list this host, so it becomes {name}, with every role. If it is meant to be \
             {master}, stop this, run `saltern reset`, and pass --name {master}."
        ));
    }
    Ok(entry)
}

pub(crate) fn check_bundle(config: &Config, facts: &Facts, bundle: &Bundle) -> Result<()> {
    let (manifest, path) = (bundle.manifest(), bundle.path().display());
    if manifest.arch != facts.arch {
        fail!(
            "{path} is for {}, and this host is {1}: build one with `--arch {1}`",
            manifest.arch,
            facts.arch
        );
    }
    if !config.kubernetes.accepts(manifest.kubernetes()) {
        refuse!(
            "{path} has Kubernetes {}, which kubernetes.version does not ask for: change that, or make another \
             with `saltern bundle build --config FILE` and give it with --bundle",
            manifest.kubernetes()
        );
    }
    Ok(())
}

fn show_next_steps(operator: &impl Operator, config: &Config, name: &NodeName, began: Instant) {
    operator.say(format_args!("\n{name} is set up, after {:.1} s.\n", began.elapsed().as_secs_f64()));
    if config.roles(name, &Role::ALL.into()).contains(&Role::ControlPlane) {
        operator.say(
            "To use the cluster, as root:\n  export KUBECONFIG=/etc/kubernetes/admin.conf\n  kubectl get nodes\n",
        );
    }
    operator.say(format_args!(
        "To add a node, copy {} to it, and run:\n  sudo saltern token create    # here\n  \
         sudo saltern join TOKEN      # there",
        paths::BINARY
    ));
}
