//! The load generator behind `tests/scale`. See docs/scale.md.

mod agent;
mod fleet;
mod link;
mod master;
mod measure;
mod service;
mod statuses;
mod tables;
mod targets;
#[cfg(test)]
mod tests;

use std::{fs, net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::Parser;
use saltern_master::Allocator;

/// Real agents have a small heap each. In one of glibc's, they would slow each other down.
#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

#[derive(Parser)]
enum Command {
    /// Loads the master of this lab node, which it restarts, and prints the figures as JSON
    Run {
        agents: usize,
        /// The config to apply once the agents have joined, which gives the cluster its control plane
        config: PathBuf,
    },
    /// Prints the figures of one or more runs against their targets, and fails if one is missed
    Judge {
        #[arg(required = true)]
        runs: Vec<PathBuf>,
    },
    /// Relays one agent's packets to its master and back, each late or lost, for tests/bench
    Link { listen: SocketAddr, master: SocketAddr, delay_ms: u64, loss_percent: f64 },
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    match Command::parse() {
        Command::Run { agents, config } => {
            Allocator::expect_nodes(agents);
            let config = fs::read_to_string(&config).with_context(|| format!("read {}", config.display()))?;
            println!("{}", serde_json::to_string(&service::measure(agents, config).await?)?);
            Ok(ExitCode::SUCCESS)
        }
        Command::Link { listen, master, delay_ms, loss_percent } => {
            let socket = tokio::net::UdpSocket::bind(listen).await?;
            link::relay(socket, master, Duration::from_millis(delay_ms), loss_percent / 100.0).await?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Judge { runs } => {
            let read = |path: &PathBuf| Ok(serde_json::from_slice(&fs::read(path)?)?);
            let runs = runs.iter().map(read).collect::<Result<Vec<_>>>().context("read the figures")?;
            Ok(if targets::judge(runs) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        }
    }
}
