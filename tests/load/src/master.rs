//! The master under test: its admin socket, and the process behind it.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{SysconfVar, sysconf};
use saltern_api::{Batch, Call, Client, Proposal, Request, Rollout};
use saltern_wire::job::{Event, Status, Step};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

/// How long anything may take before the run counts as broken, rather than slow.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub trait Process {
    /// Ends the master without a word to its agents. It then starts again.
    fn crash(&mut self) -> Result<()>;

    fn id(&self) -> Result<u32>;
}

/// A line of a process's status, such as `VmRSS`, in MiB.
pub fn memory(process: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(kibibytes.with_context(|| format!("read {field}"))?.parse::<f64>()? / 1024.0)
}

/// The processor time that a process has used, in seconds.
pub fn processor_time(process: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let user_and_system = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    let ticks = user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / sysconf(SysconfVar::CLK_TCK)?.context("read the clock's rate")? as f64)
}

/// Of all the machine's processors, since it booted.
pub struct Ticks {
    pub busy: f64,
    pub all: f64,
}

pub fn machine_ticks() -> Result<Ticks> {
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks = stat.split_whitespace().skip(1).take(7).map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let [user, nice, system, idle, waiting, hard, soft] = ticks[..] else { bail!("/proc/stat is cut short") };
    let busy = user + nice + system + hard + soft;
    Ok(Ticks { busy, all: busy + idle + waiting })
}

pub struct Admin {
    pub socket: PathBuf,
    /// Holds the operator's trees.
    pub config_dir: PathBuf,
}

impl Admin {
    /// Waits for a master that is starting.
    async fn call(&self, request: Request) -> Result<Client> {
        let began = Instant::now();
        let call = Call { user: "the load generator".into(), request };
        loop {
            match Client::call(&self.socket, &call).await {
                Ok(client) => return Ok(client),
                Err(error) if began.elapsed() > PATIENCE => bail!("the master does not answer: {error}"),
                Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        Ok(timeout(PATIENCE, self.call(request).await?.receive()).await??)
    }

    pub async fn highstate(&self, target: &str) -> Result<Job> {
        let rollout = Rollout { target: target.into(), ..Rollout::default() };
        self.call(Request::Rollout(rollout)).await.map(Job::new)
    }

    pub async fn apply(&self, text: String) -> Result<Job> {
        let proposal = Proposal { file: "cluster.yaml".into(), text, ..Proposal::default() };
        let rollout = Rollout {
            target: "*".into(),
            batch: Some(Batch::Percent(100)),
            confirmed: self.ask(Request::RoleChanges(proposal.clone())).await?,
            proposal: Some(proposal),
            ..Rollout::default()
        };
        self.call(Request::Rollout(rollout)).await.map(Job::new)
    }
}

/// A job that is being followed. Any step's failure is an error.
pub struct Job {
    events: Client,
    /// How many agents of the fleet have had their step.
    pub converged: usize,
    /// How many of their reports had a change.
    pub changed: usize,
}

impl Job {
    fn new(events: Client) -> Self {
        Self { events, converged: 0, changed: 0 }
    }

    /// False at the job's end.
    async fn advance(&mut self) -> Result<bool> {
        let is_ours = |name: &str| name.starts_with("load");
        match timeout(PATIENCE, self.events.receive()).await.context("the job has stalled")?? {
            Event::Step { step: Step { status: Status::Failed, title, detail, .. }, .. } => {
                bail!("{title}: {detail}")
            }
            Event::Step { step: Step { status: Status::Done, node: Some(node), .. }, .. } => {
                self.converged += usize::from(is_ours(node.as_str()));
            }
            Event::Report { of, report } => {
                self.changed += usize::from(is_ours(&of) && report.changed().next().is_some());
            }
            Event::Ended { succeeded } => {
                ensure!(succeeded, "the job failed");
                return Ok(false);
            }
            _ => {}
        }
        Ok(true)
    }

    pub async fn until_converged(&mut self, agents: usize) -> Result<()> {
        while self.converged < agents {
            ensure!(self.advance().await?, "the job ended after {} of {agents} agents", self.converged);
        }
        Ok(())
    }

    pub async fn finish(mut self, agents: usize) -> Result<Self> {
        self.until_converged(agents).await?;
        while self.advance().await? {}
        Ok(self)
    }
}
