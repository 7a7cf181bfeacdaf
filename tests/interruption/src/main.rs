//! One run of bootstrap or join, by the real master and the real executor, on hosts that are folders
//! in `./disks`. The tests record such a run, and repeat it on each disk that a cut could have left.
//!
//! Usage: rehearsal bootstrap|reconfigure|token|join [checked] [master-survived|agent-survived]

mod agent;
mod host;
mod master;

use std::{env, fs, io::Write};

use self::{host::Host, master::Master};
use anyhow::{Result, bail, ensure};
use saltern_agent::{enroll::Candidate, home::Enrollment};
use saltern_api::{About, Request, Rollout, Terms};
use saltern_model::Role;
use saltern_wire::Token;

/// No node has the etcd role, so there is no API, and the master dials nothing.
const CONFIG: &str = "
networks: {controlPlane: 192.0.2.0/24}
nodes: {first: {roles: [master, control-plane, worker]}}
";
/// Going from the one to the other restarts two units, and removes a file.
const BEFORE: &str = "kubernetes: {apiServer: {audit: true}}";
const AFTER: &str = "kubernetes: {kubelet: {config: {maxPods: 50}}, scheduler: {extraArgs: {v: 2}}}";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // Whoever traces this run has attached by the time that it closes the pipe.
    std::io::read_to_string(std::io::stdin())?;
    let (master, host) = match env::args().nth(1).as_deref() {
        Some("bootstrap") => bootstrap(format!("{BEFORE}{CONFIG}")).await?,
        Some("reconfigure") => bootstrap(format!("{AFTER}{CONFIG}")).await?,
        Some("join") => join().await?,
        Some("token") => return create_token().await,
        _ => bail!("this is run by `cargo test -p saltern-interruption`"),
    };
    if was_given("checked") {
        let reports = master.run_job(rollout(host.name, None)).await?;
        ensure!(reports.iter().any(|report| !report.results.is_empty()), "the next highstate ran nothing");
        let changed: Vec<_> = reports.iter().flat_map(|report| report.changed()).map(|it| &it.id).collect();
        ensure!(changed.is_empty(), "the next highstate changed {changed:?}");
        host.check_units()?;
    }
    // As a daemon ends: with the store open.
    std::process::exit(0)
}

fn was_given(word: &str) -> bool {
    env::args().any(|argument| argument == word)
}

/// The steps of `saltern bootstrap`, but for preflight and installing saltern itself.
async fn bootstrap(config: String) -> Result<(Master, Host)> {
    let host = Host::FIRST;
    host.boot()?;
    if !saltern_master::store_path(&master::state_dir()).exists() {
        ensure!(host.home().read::<Enrollment>()?.is_none(), "the node is enrolled, and the store is gone");
        saltern_master::initialize(&master::state_dir())?;
    }
    mark("the cluster's keys are made");
    let master = Master::start()?;
    let about: About = master.ask(Request::About).await?;
    let proposal = master::proposal(&config)?;
    let found =
        Request::Found { proposal: proposal.clone(), name: host.name.parse()?, facts: host.facts().into() };
    enroll(&master, host, master.ask::<String>(found).await?.parse()?).await?;
    if about.bootstrapped && (about.is_rolling_out || about.config != Some(config)) {
        if was_given("master-survived") {
            // This is the job that the cut catches, and it may fail.
            let _ = master.run_job(rollout("*", Some(proposal.clone()))).await;
        }
        master.run_job(rollout("*", Some(proposal))).await?;
    }
    agent::follow_join(host).await?;
    Ok((master, host))
}

async fn create_token() -> Result<()> {
    let (roles, expires_at) = ([Role::Worker].into(), saltern_wire::now() + 24 * 3600);
    let terms = Terms { roles, name: None, expires_at, uses_left: 1, replace: false };
    let token: String = Master::start()?.ask(Request::CreateToken(terms)).await?;
    Ok(fs::write("token", token)?)
}

/// The steps of `saltern join`, likewise. The token is good for one use.
async fn join() -> Result<(Master, Host)> {
    let (master, host) = (Master::start()?, Host::WORKER);
    mark("the cluster's keys are made");
    host.boot()?;
    enroll(&master, host, fs::read_to_string("token")?.parse()?).await?;
    agent::follow_join(host).await?;
    Ok((master, host))
}

async fn enroll(master: &Master, host: Host, token: Token) -> Result<()> {
    if was_given("agent-survived") {
        agent::go_on_alone(host).await?;
    }
    let mut candidate = Candidate::new(host.home(), vec![master.address], token.ca)?;
    candidate.proof = Some(token.proof());
    candidate.apply(&host.facts()).await?;
    mark("the node is enrolled");
    agent::start(host, was_given("master-survived"));
    Ok(())
}

fn rollout(target: &str, proposal: Option<saltern_api::Proposal>) -> Request {
    Request::Rollout(Rollout { target: target.into(), batch: None, preview: false, proposal })
}

/// Tells the recorder, if there is one, that a step or a state has ended. The sync is what it stops at.
fn mark(what: &str) {
    if let Ok(mut marks) = fs::File::options().append(true).open("marks") {
        marks.write_all(format!("{what}\n").as_bytes()).and_then(|()| marks.sync_data()).expect("a mark");
    }
}
