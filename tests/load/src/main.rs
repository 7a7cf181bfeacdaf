//! The load generator behind `tests/scale`. See docs/scale.md.

mod agent;
mod fleet;
mod master;
mod measure;
mod service;
mod tables;
mod targets;
#[cfg(test)]
mod tests;

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::Parser;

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
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    match Command::parse() {
        Command::Run { agents, config } => {
            let config = fs::read_to_string(&config).with_context(|| format!("read {}", config.display()))?;
            println!("{}", serde_json::to_string(&service::measure(agents, config).await?)?);
            Ok(ExitCode::SUCCESS)
        }
        Command::Judge { runs } => {
            let read = |path: &PathBuf| Ok(serde_json::from_slice(&fs::read(path)?)?);
            let runs = runs.iter().map(read).collect::<Result<Vec<_>>>().context("read the figures")?;
            Ok(if targets::judge(runs) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        }
    }
}
