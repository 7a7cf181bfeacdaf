//! Takes a running kubeadm cluster over: [`run`] on its first node, and [`join`] on each further one.

mod cluster;
mod containerd;
mod control_plane;
mod differences;
mod draft;
mod encryption;
mod keys;
mod kube_proxy;
mod kubelet;
mod packages;
mod survey;
#[cfg(test)]
mod tests;

use std::{
    io,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    path::{Path, PathBuf},
    time::Instant,
};

use draft::Draft;
use ipnet::IpNet;
use saltern_agent::{
    enroll::Candidate,
    home::Enrollment,
    kubeadm::{Adoption, copy},
};
use saltern_api::Proposal;
use saltern_bundle::Bundle;
use saltern_master::kubeadm::{Cluster, Found};
use saltern_model::{Expectation, Facts, NodeName, Role, ports};
use saltern_pillar::{config::Config, node, offline};
use saltern_wire::protocol::{Admission, Request};
use survey::Survey;

use crate::{
    Host, Operator, Result, ThisHost, bootstrap, bundle,
    config::{self, Source},
    error::{Context, fail, refuse},
    install::Service,
    join::{self, Join},
    paths,
    preflight::{self, Overrides},
    reset,
};

/// The checks that say something of a host on which Kubernetes runs already.
const CHECKS: [&str; 7] = ["tools", "libraries", "cgroups", "kernel", "selinux", "disk", "clock"];

pub struct Adopt {
    pub is_preview: bool,
    pub bundle: Option<PathBuf>,
    /// For a cluster whose CNI hands out addresses that kubeadm was never told of.
    pub pod_ranges: Vec<IpNet>,
    pub overrides: Overrides,
}

/// All that is known before anything is changed.
struct Prepared {
    survey: Survey,
    own: Draft,
    cluster: Cluster,
    found: Found,
    source: Source,
    config: Config,
    bundle: Option<Bundle>,
}

/// Says whether the node is adopted, or in a preview could be. If not, the operator has been shown why.
pub async fn run(operator: &impl Operator, asked: Adopt) -> Result<bool> {
    let (host, began) = (&ThisHost, Instant::now());
    host.require_root()?;
    let adoption = host.agent_home().read::<Adoption>()?;
    if let Some(Enrollment { name, .. }) =
        host.agent_home().read()?.filter(|_| adoption != Some(Adoption::PutBack))
    {
        if adoption.is_none() && !Path::new(paths::KUBEADM_COPY).exists() {
            refuse!("this host is a node of a saltern cluster already, and kubeadm never had it");
        } else if !host.has_store() {
            refuse!("this cluster has its master already: here the command is `saltern join TOKEN --adopt`");
        } else if asked.is_preview {
            refuse!(
                "the adoption has begun, so there is nothing to preview: `saltern status` says what is left"
            );
        }
        [Service::Master, Service::Agent].into_iter().try_for_each(|service| host.start(service, false))?;
        return follow(operator, &name, began).await;
    }
    if host.has_store() && adoption.is_none() {
        refuse!("this host has a master's store in {}: run `saltern reset` first", paths::MASTER_STATE);
    }

    let facts = host.facts();
    let Prepared { survey, own, cluster, found, source, config, bundle } =
        prepare(operator, &asked, &facts).await?;
    let Some(bundle) = bundle.filter(|_| !asked.is_preview) else {
        operator.remark("\nNothing was changed. To adopt this node, run the same without --test.");
        return Ok(true);
    };
    operator.confirm(&[
        "",
        "This takes this node over from kubeadm. If it does not come up healthy, it is put back.",
    ])?;
    if adoption.is_some() {
        reset::leave_to_kubeadm(operator)?;
    }
    let keep = async {
        keep_copy()?;
        Ok(cluster.snapshot(&Path::new(paths::KUBEADM_COPY).join("etcd.db")).await?)
    };
    operator.step("Keep kubeadm's files and a snapshot of etcd", keep).await?;
    let start = async {
        host.install_binary(operator)?;
        cluster.initialize(&host.path(paths::MASTER_STATE), &config, &found)?;
        config::install(host, &source.text)?;
        host.start(Service::Master, true)
    };
    operator.step("Start the master", start).await?;

    let bundle = Some(std::path::absolute(bundle.path()).context("find the bundle")?);
    let proposal = Proposal {
        file: source.name,
        text: source.text,
        bundle,
        trees: None,
        is_remote: false,
        renumber: None,
    };
    let mut candidate = bootstrap::found(host, operator, proposal, &survey.name, &facts).await?;
    candidate.kubeadm = Some(keys::claim(&survey, &own, candidate.fingerprint(), false)?);
    join::enroll(host, operator, &candidate, &survey.name, &facts, || Ok(true)).await?;
    follow(operator, &survey.name, began).await
}

/// Reads the cluster, refuses what cannot be carried over, and shows the config with all that will differ.
async fn prepare(operator: &impl Operator, asked: &Adopt, facts: &Facts) -> Result<Prepared> {
    let read = async {
        let survey = Survey::take()?;
        let own = translate_node(&survey);
        let Some(address) = own.advertised else {
            refuse!(
                "{} has no kube-apiserver.yaml: run `saltern adopt` on a control-plane node, and then \
                 `saltern join TOKEN --adopt` here",
                survey::MANIFESTS
            );
        };
        // Without these, the cluster cannot even be asked.
        let keys = keys::of_cluster(&survey, &own).map_err(|reason| own.refusal(&survey.name, [reason]))?;
        let cluster = Cluster::new(keys, survey.name.clone(), address)?;
        let found = cluster.read().await?;
        let mut draft = own.clone();
        cluster::translate(&mut draft, &survey, &found, &asked.pod_ranges);
        let config = draft.parse(&survey.name)?;
        Ok((survey, own, cluster, found, draft, config))
    };
    let (survey, own, cluster, found, mut draft, config) =
        operator.step("Read kubeadm's cluster", read).await?;

    let is_at_hand = asked.bundle.is_some() || saltern_bundle::usual().exists();
    let find = async { bundle::find(operator, asked.bundle.as_deref(), &config, true) };
    let bundle = match is_at_hand || !asked.is_preview {
        true => Some(operator.step("Find the bundle", find).await?),
        false => None,
    };
    match &bundle {
        Some(bundle) => cluster::take_versions(&mut draft, &survey, &found, bundle.manifest()),
        None => operator
            .remark("note: versions were not checked, since there is no bundle here: name one with --bundle"),
    }
    let (config, source) =
        (draft.parse(&survey.name)?, Source { name: paths::CONFIG.into(), text: draft.text() });
    if let Some(bundle) = &bundle {
        let check = async {
            bootstrap::check_bundle(&config, facts, bundle)?;
            bundle::check_suits(operator, bundle, &source, &config, false)?;
            let entry = offline::inventory(&config).nodes.remove(&survey.name).unwrap_or_default();
            check_host(&asked.overrides, &node::expectation(&config, &survey.name, &entry, bundle.manifest()))
        };
        operator.step("Check this host", check).await?;
    }
    let manifest = bundle.as_ref().map(Bundle::manifest);
    let differences = differences::list(&survey, &draft, &config, facts, manifest)?;
    operator.say(draft.masked_text(&config));
    operator.remark(format_args!("What adoption changes:\n- {}", differences.join("\n- ")));
    Ok(Prepared { survey, own, cluster, found, source, config, bundle })
}

/// `saltern join --adopt`. With `replaces_settings`, the cluster's config holds where the node's own differ.
pub async fn join(operator: &impl Operator, join: Join, replaces_settings: bool) -> Result<bool> {
    let (host, began) = (&ThisHost, Instant::now());
    host.require_root()?;
    if host.has_store() {
        refuse!("this host runs the master: here the command is `saltern adopt`");
    }
    if host.agent_home().read()? == Some(Adoption::PutBack) {
        reset::leave_to_kubeadm(operator)?;
    }
    let facts = host.facts();
    let mut candidate = Candidate::new(host.agent_home(), join.masters, join.ca)?;
    (candidate.proof, candidate.name) = (join.proof, join.name);
    match host.agent_home().read::<Enrollment>()? {
        Some(former) if former.ca != candidate.ca => {
            fail!("this machine is a node of another cluster: run `saltern reset` here first")
        }
        Some(former) => {
            host.start(Service::Agent, host.install_binary(operator)?)?;
            return follow(operator, &former.name, began).await;
        }
        None => {}
    }
    let read = async {
        let survey = Survey::take()?;
        let mut own = translate_node(&survey);
        survey::kube_proxy_mode()
            .into_iter()
            .for_each(|mode| kube_proxy::check_programs(&mut own, &survey, &mode));
        own.parse(&survey.name)?;
        Ok((keys::claim(&survey, &own, candidate.fingerprint(), replaces_settings)?, own.notes))
    };
    let (claim, notes) = operator.step("Read kubeadm's settings", read).await?;
    candidate.kubeadm = Some(claim);
    let inquiry =
        operator.step("Reach the master", async { Ok(candidate.inquire(&facts, &[]).await?) }).await?;
    let Admission::Possible { name, expectation, ssh, .. } = inquiry else {
        fail!("the master's answer is not understood")
    };
    let check = async {
        preflight::check_ssh(ssh.as_deref(), join.overrides.allow_ssh_lockout)?;
        check_host(&join.overrides, &expectation)
    };
    operator.step("Check this host", check).await?;
    notes.iter().for_each(|note| operator.remark(format_args!("note: {note}")));
    operator.step("Keep kubeadm's files", async { keep_copy() }).await?;
    join::enroll(host, operator, &candidate, &name, &facts, || host.install_binary(operator)).await?;
    follow(operator, &name, began).await
}

/// What can be told from the host alone.
fn translate_node(survey: &Survey) -> Draft {
    let mut draft = Draft::default();
    draft.set(&["apiVersion"], "saltern/v1");
    draft.set(&["kind"], "Cluster");
    kubelet::translate(&mut draft, survey);
    containerd::translate(&mut draft, survey);
    control_plane::translate(&mut draft, survey);
    draft
}

fn check_host(overrides: &Overrides, expected: &Expectation) -> Result<()> {
    let is_taken = |error: io::Error| error.kind() == io::ErrorKind::AddrInUse;
    let is_master = expected.roles.contains(&Role::Master);
    let taken = [
        TcpListener::bind((Ipv4Addr::LOCALHOST, ports::API_PROXY))
            .is_err_and(is_taken)
            .then_some(("TCP", ports::API_PROXY)),
        (is_master
            && !ThisHost.has_store()
            && UdpSocket::bind((Ipv4Addr::UNSPECIFIED, ports::MASTER)).is_err_and(is_taken))
        .then_some(("UDP", ports::MASTER)),
    ];
    if let Some((protocol, port)) = taken.into_iter().flatten().next() {
        refuse!(
            "{protocol} port {port}, which saltern needs, is taken, and nothing was changed: move that program"
        );
    }
    let others = saltern_agent::preflight::CHECKS.into_iter().filter(|check| !CHECKS.contains(check));
    let skipped_checks = others.map(String::from).chain(overrides.skipped_checks.clone()).collect();
    preflight::check(
        &ThisHost,
        &Overrides { skipped_checks, allow_ssh_lockout: false },
        expected,
        None,
        Vec::new(),
    )
}

fn keep_copy() -> Result<()> {
    copy::make(Path::new(paths::KUBEADM_COPY), &copy::PLACES)?;
    Ok(ThisHost.agent_home().write(&Adoption::Begun)?)
}

/// Shows the node's adoption to its end, which may be that it is put back.
async fn follow(operator: &impl Operator, name: &NodeName, began: Instant) -> Result<bool> {
    operator.remark("Ctrl-C does not stop the adoption. `saltern reset` here undoes it.");
    let outcome = join::follow_job(&ThisHost, operator, &Request::Join).await;
    if ThisHost.agent_home().read()? == Some(Adoption::PutBack) {
        reset::leave_to_kubeadm(operator)?;
        operator.remark(format_args!(
            "\n{name} was put back as kubeadm had it. Mend the cause above, then run the same command again."
        ));
        return Ok(false);
    }
    if !outcome? {
        operator.remark("\nMend the cause above, then run the same command again: it goes on from here.");
        return Ok(false);
    }
    operator.say(format_args!("\n{name} is adopted, after {:.1} s.\n", began.elapsed().as_secs_f64()));
    operator.say(packages::advice());
    operator.say(format_args!(
        "What kubeadm had here is in {}, keys included: delete that once you no longer want it.",
        paths::KUBEADM_COPY
    ));
    Ok(true)
}
