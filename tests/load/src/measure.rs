//! The measurements, on a fleet that has joined.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use saltern_api::{Request, Stage, Status, Summary};
use serde::{Deserialize, Serialize};

use crate::{
    fleet::Fleet,
    master::{Admin, Process, machine_ticks, memory, processor_time},
};

/// Times are in seconds, and memory in MiB.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Figures {
    pub agents: usize,
    /// Of one Node, as JSON.
    pub node_bytes: usize,
    /// The master's memory after each round of the soak.
    pub soak: Vec<f64>,
    /// The share of the machine's processors that is in use while no job runs.
    pub at_rest: f64,
    /// From the crash until every agent is back.
    pub reconnected: f64,
    /// From the crash until a highstate has ended.
    pub recovered: f64,
    pub recovery_master_cpu: f64,
    pub recovery_generator_cpu: f64,
    pub recovery_memory: f64,
    pub recovery_peer_bytes: f64,
    /// A highstate that changes every plan, until all agents but a stuck one are done.
    pub all_but_stuck: f64,
    pub all_but_stuck_cpu: f64,
    /// A highstate of another node, started after that.
    pub past_stuck: f64,
    /// The median, with the other agents away.
    pub join: f64,
    pub join_cpu: f64,
    /// The part in which the newcomer gets the table of peers.
    pub join_table: f64,
    /// Until every other agent has heard of the newcomer.
    pub join_told: f64,
    pub join_told_cpu: f64,
    pub join_peer_bytes: f64,
    pub status: f64,
    pub jobs_run: u64,
    pub jobs_kept: usize,
    pub history_size: f64,
    pub peak_memory: f64,
}

pub struct Bench<P> {
    pub admin: Admin,
    pub master: P,
    pub fleet: Fleet,
    pub figures: Figures,
}

fn since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64()
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

impl<P: Process> Bench<P> {
    pub fn new(admin: Admin, master: P, fleet: Fleet) -> Self {
        let figures = Figures { agents: fleet.agents.len(), ..Figures::default() };
        Self { admin, master, fleet, figures }
    }

    /// All agents hang up and come back, over and over. In a master that has just started, no freed
    /// memory can hide a leak.
    pub async fn soak(&mut self, rounds: usize) -> Result<()> {
        for _ in 0..rounds {
            self.fleet.hang_up();
            self.fleet.connected().await?;
            self.figures.soak.push(memory(self.master.id()?, "VmRSS")?);
        }
        Ok(())
    }

    pub async fn rest(&mut self, pause: Duration) -> Result<()> {
        let before = machine_ticks()?;
        tokio::time::sleep(pause).await;
        let after = machine_ticks()?;
        self.figures.at_rest = (after.busy - before.busy) / (after.all - before.all);
        Ok(())
    }

    pub async fn recover(&mut self) -> Result<()> {
        let (began, generator) = (Instant::now(), processor_time(std::process::id())?);
        self.fleet.take_peer_bytes();
        self.master.crash()?;
        self.fleet.next_round();
        self.fleet.connected().await?;
        self.figures.reconnected = since(began);
        let job = self.admin.highstate("*").await?.finish(self.fleet.agents.len()).await?;
        self.figures.recovered = since(began);
        ensure!(job.changed == 0, "the highstate changed {} agents", job.changed);
        self.figures.recovery_master_cpu = processor_time(self.master.id()?)?;
        self.figures.recovery_generator_cpu = processor_time(std::process::id())? - generator;
        self.figures.recovery_memory = memory(self.master.id()?, "VmHWM")?;
        self.figures.recovery_peer_bytes = self.fleet.take_peer_bytes();
        Ok(())
    }

    /// Gives every agent a new state. The last in the job's order does not finish until the end.
    pub async fn change_with_one_stuck(&mut self) -> Result<()> {
        let states = self.admin.config_dir.join("states");
        fs::create_dir_all(&states)?;
        fs::write(states.join("top.sls"), "base: {'load*': [motd]}\n")?;
        fs::write(states.join("motd.sls"), "/etc/motd: {file.managed: [contents: '{{ grains.id }}']}\n")?;
        let agents = self.fleet.agents.len();
        let stuck =
            self.fleet.agents.iter().max_by_key(|agent| &agent.facts.hostname).context("no agents")?;
        stuck.is_stuck.send_replace(true);

        let master = self.master.id()?;
        let (began, cpu) = (Instant::now(), processor_time(master)?);
        let mut job = self.admin.highstate("*").await?;
        job.until_converged(agents - 1).await?;
        (self.figures.all_but_stuck, self.figures.all_but_stuck_cpu) =
            (since(began), processor_time(master)? - cpu);
        let began = Instant::now();
        self.admin.highstate("load1").await?.finish(1).await?;
        self.figures.past_stuck = since(began);

        stuck.is_stuck.send_replace(false);
        let changed = job.finish(agents).await?.changed;
        ensure!(changed == agents, "the new state reached {changed} of {agents} agents");
        Ok(())
    }

    /// One join that all hear of, then several with the other agents away, which leaves out the delta.
    pub async fn join(&mut self, times: usize) -> Result<()> {
        let master = self.master.id()?;
        self.fleet.take_peer_bytes();
        let (began, cpu) = (Instant::now(), processor_time(master)?);
        self.fleet.join().await?;
        self.fleet.connected().await?;
        (self.figures.join_told, self.figures.join_told_cpu) = (since(began), processor_time(master)? - cpu);
        self.figures.join_peer_bytes = self.fleet.take_peer_bytes();

        self.fleet.shared.is_off.send_replace(true);
        self.fleet.hang_up();
        self.until(|status| status.nodes.iter().filter(|node| node.connected).count() <= 1).await?;
        let (mut took, cpu) = (Vec::new(), processor_time(master)?);
        for _ in 0..times {
            let began = Instant::now();
            self.fleet.join().await?;
            took.push(since(began));
        }
        self.figures.join_cpu = (processor_time(master)? - cpu) / times as f64;
        self.figures.join = median(took);
        let newcomers = self.fleet.agents.iter().rev().take(times);
        let tables = newcomers.map(|agent| Some(agent.host().first_table?.as_secs_f64()));
        self.figures.join_table = median(tables.collect::<Option<_>>().context("a newcomer has no peers")?);
        self.fleet.shared.is_off.send_replace(false);
        self.fleet.connected().await
    }

    pub async fn take_stock(&mut self) -> Result<()> {
        let began = Instant::now();
        self.admin.ask::<Status>(Request::Status).await?;
        self.figures.status = since(began);
        let jobs: Vec<Summary> = self.admin.ask(Request::Jobs).await?;
        (self.figures.jobs_kept, self.figures.jobs_run) = (jobs.len(), jobs.last().map_or(0, |job| job.id));
        self.figures.history_size = serde_json::to_vec(&jobs)?.len() as f64 / f64::from(1 << 20);
        self.figures.peak_memory = memory(self.master.id()?, "VmHWM")?;
        Ok(())
    }

    /// Waits until the master has recorded the end of every join.
    pub async fn settle(&self) -> Result<()> {
        self.until(|status| status.nodes.iter().all(|node| node.stage == Stage::Joined)).await
    }

    async fn until(&self, holds: impl Fn(&Status) -> bool) -> Result<()> {
        let began = Instant::now();
        while !holds(&self.admin.ask(Request::Status).await?) {
            ensure!(began.elapsed() < crate::master::PATIENCE, "the master's status does not settle");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}
