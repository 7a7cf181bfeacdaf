//! One run of bootstrap or join, by the real command, master and executor, on hosts that are folders
//! in `./disks`. The tests record such a run, and repeat it on each disk that a cut could have left.
//!
//! Usage: rehearsal bootstrap|reconfigure|token|join [checked] [master-survived|agent-survived]

mod agent;
mod host;
mod master;
mod operator;

use std::{env, fs, io::Write};

use anyhow::{Result, bail, ensure};
use saltern_api::{Request, Rollout, Terms};
use saltern_model::Role;
use saltern_setup::{
    bootstrap::{self, Bootstrap},
    config::Source,
    join::{self, Join},
};
use saltern_wire::Token;

use self::{host::Host, operator::Unattended};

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
    let host = match env::args().nth(1).as_deref() {
        Some("bootstrap") => run(Host::FIRST, async |operator| bootstrap(operator, BEFORE).await).await?,
        Some("reconfigure") => run(Host::FIRST, async |operator| bootstrap(operator, AFTER).await).await?,
        Some("join") => run(Host::WORKER, join).await?,
        Some("token") => return create_token().await,
        _ => bail!("this is run by `cargo test -p saltern-interruption`"),
    };
    if was_given("checked") {
        let highstate = Rollout { target: host.name.into(), ..Rollout::default() };
        let reports = master::run_job(Request::Rollout(highstate)).await?;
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

async fn run(host: Host, command: impl AsyncFn(&Unattended) -> Result<bool>) -> Result<Host> {
    host.boot()?;
    if was_given("agent-survived") {
        agent::go_on_alone(host).await?;
    }
    let operator = Unattended::default();
    // A master that survived loses its agent in mid-job, and that run of the command may fail.
    let succeeded = command(&operator).await? || (was_given("master-survived") && command(&operator).await?);
    ensure!(succeeded, "the job failed: {}", operator.failures());
    Ok(host)
}

async fn bootstrap(operator: &Unattended, settings: &str) -> Result<bool> {
    let text = format!("{settings}{CONFIG}");
    let asked = Bootstrap {
        bundle: Some(master::bundle(&text)?),
        config: Some(Source { name: "cluster.yaml".into(), text }),
        trees: None,
        name: None,
        overrides: Default::default(),
    };
    Ok(bootstrap::run(&Host::FIRST, operator, asked).await?)
}

async fn create_token() -> Result<()> {
    let (roles, expires_at) = ([Role::Worker].into(), saltern_wire::now() + 24 * 3600);
    let terms = Terms { roles, name: None, expires_at, uses_left: 1, replace: false };
    master::start()?;
    Ok(fs::write("token", master::ask::<String>(Request::CreateToken(terms)).await?)?)
}

/// The token is good for one use.
async fn join(operator: &Unattended) -> Result<bool> {
    let (masters, token) = (vec![master::start()?], fs::read_to_string("token")?.parse::<Token>()?);
    let asked =
        Join { masters, ca: token.ca, proof: Some(token.proof()), name: None, overrides: Default::default() };
    Ok(join::run(&Host::WORKER, operator, asked).await?)
}

/// Tells the recorder, if there is one, that a step or a state has ended. The sync is what it stops at.
fn mark(what: &str) {
    if let Ok(mut marks) = fs::File::options().append(true).open("marks") {
        marks.write_all(format!("{what}\n").as_bytes()).and_then(|()| marks.sync_data()).expect("a mark");
    }
}
