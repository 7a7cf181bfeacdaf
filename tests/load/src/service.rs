//! A whole run, against the `saltern-master` service of the lab node that this runs in.

use std::{
    fs,
    os::unix::fs::symlink,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use saltern_model::ports;

use crate::{
    agent,
    fleet::{Dial, Fleet},
    master::{Admin, PATIENCE, Process, processor_time},
    measure::{Bench, Figures},
};

const UNIT: &str = "saltern-master";
const STATE: &str = "/var/lib/saltern/master";
const IN_MEMORY: &str = "/run/saltern-load";
const SOAK_ROUNDS: usize = 6;
/// An agent whose last connections were all brief pauses for longer before the next.
const SETTLING: Duration = Duration::from_secs(10);
const JOINS: usize = 21;

struct Service;

impl Process for Service {
    fn crash(&mut self) -> Result<()> {
        run("systemctl", &["kill", "--signal", "KILL", UNIT]).map(drop)
    }

    fn id(&self) -> Result<u32> {
        process_of(UNIT)
    }
}

fn process_of(unit: &str) -> Result<u32> {
    Ok(run("systemctl", &["show", "--property", "MainPID", "--value", unit])?.trim().parse()?)
}

/// Kubernetes' controllers write each new Node several times, on the cores that the master is measured on.
async fn until_api_is_quiet() -> Result<()> {
    const LOOK: Duration = Duration::from_secs(3);
    let (api, began) = (process_of("kube-apiserver")?, Instant::now());
    loop {
        let before = processor_time(api)?;
        tokio::time::sleep(LOOK).await;
        if processor_time(api)? - before < LOOK.as_secs_f64() / 10.0 {
            return Ok(());
        }
        ensure!(began.elapsed() < PATIENCE * 5, "the API server stays busy");
    }
}

pub async fn measure(agents: usize, config: String) -> Result<Figures> {
    ensure!(agents >= 2, "there must be at least two agents");
    ensure!(fs::exists(IN_MEMORY)?, "this is for the lab node that tests/scale has prepared: run that");
    let began = Instant::now();
    let done = |what: &str| eprintln!("{:>6.1} s  {what}", began.elapsed().as_secs_f64());
    let admin = Admin { socket: "/run/saltern/admin.sock".into(), config_dir: "/etc/saltern".into() };

    // Joins by the thousand are not what is measured, so they do without the disk and the API.
    let copy = format!("{IN_MEMORY}/master");
    while_stopped(|| run("mv", &[STATE, &copy]).and_then(|_| Ok(symlink(&copy, STATE)?)))?;
    // Each dials its own address, which makes that the source too.
    let dial: Dial = Box::new(|number| (agent::address(number), ports::MASTER).into());
    let fleet = Fleet::build(&admin, dial, agents.try_into()?, None).await?;
    let mut bench = Bench::new(admin, Service, fleet);
    bench.settle().await?;
    done("the agents have joined");
    bench.admin.apply(config).await?.finish(agents).await.context("add the control plane")?;
    done("there is a control plane, with a Node for each");
    let fleet = bench.fleet.agents.iter().map(|agent| agent.facts.clone()).collect();
    bench.figures.node_bytes = crate::statuses::report("cp1", fleet).await?;
    done("each Node has a status");
    until_api_is_quiet().await?;
    done("the API server is quiet");
    // The control plane is new to the pillar of the workers that had their turn before it.
    bench.admin.highstate("*").await?.finish(agents).await?;
    while_stopped(|| {
        bench.fleet.next_round();
        fs::remove_file(STATE)?;
        run("mv", &[&copy, STATE])?;
        run("sync", &["--file-system", STATE]).map(drop)
    })?;
    bench.fleet.connected().await?;
    done("the store is on the disk");

    let measured = async {
        bench.soak(SOAK_ROUNDS).await.inspect(|()| done("the soak"))?;
        bench.rest(SETTLING).await?;
        bench.recover().await.inspect(|()| done("the crash and the highstate"))?;
        bench.change_with_one_stuck().await.inspect(|()| done("the change, with one agent stuck"))?;
        bench.join(JOINS).await.inspect(|()| done("more joins"))?;
        bench.take_stock().await
    };
    measured.await.with_context(|| format!("with only {:?}", bench.figures))?;
    Ok(bench.figures)
}

fn while_stopped(work: impl FnOnce() -> Result<()>) -> Result<()> {
    run("systemctl", &["stop", UNIT])?;
    work()?;
    run("systemctl", &["start", UNIT]).map(drop)
}

fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).output().with_context(|| format!("run {program}"))?;
    ensure!(output.status.success(), "{program} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
