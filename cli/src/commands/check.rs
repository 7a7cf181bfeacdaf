//! `saltern check`: validates a `cluster.yaml` offline.

use std::{path::PathBuf, process::ExitCode};

use saltern_pillar::config::{self, Parsed};
use serde_json::json;

use crate::{
    config_file::ConfigFile,
    output::{self, Out},
    paths,
};

/// Validates a cluster.yaml offline, and prints it with defaults filled in and every range resolved.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern check cluster.yaml\n  saltern check --schema > cluster.schema.json"
)]
pub struct Args {
    /// A cluster.yaml, or a MetalK8s bootstrap.yaml [default: /etc/saltern/cluster.yaml]
    file: Option<PathBuf>,
    /// Print the JSON Schema of cluster.yaml instead
    #[arg(long, conflicts_with = "file")]
    schema: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.schema {
        output::json(&config::schema())?;
        return Ok(ExitCode::SUCCESS);
    }
    let file = ConfigFile::read(args.file.as_deref())?.unwrap_or_else(|| {
        output::remark(format_args!("note: there is no {}, so these are the defaults", paths::CONFIG));
        ConfigFile::defaults()
    });
    match config::parse(&file.name, &file.text) {
        Ok(Parsed { config, notes }) => {
            match args.out {
                Out::Json => output::json(&config.resolved())?,
                Out::Text => output::say(saltern_states::to_yaml(&config.resolved())),
            }
            notes.iter().for_each(|note| output::remark(format_args!("note: {note}")));
            Ok(ExitCode::SUCCESS)
        }
        Err(problems) => {
            match args.out {
                Out::Json => output::json(&json!({"problems": problems}))?,
                Out::Text => problems.0.iter().for_each(output::complain),
            }
            Ok(ExitCode::from(2))
        }
    }
}
