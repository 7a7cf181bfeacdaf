//! `saltern check`: validates a `cluster.yaml` offline.

use std::{path::PathBuf, process::ExitCode};

use saltern_bundle::Bundle;
use saltern_pillar::config::{self, Parsed, Problems};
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
    /// A cluster.yaml, its folder, or a MetalK8s bootstrap.yaml [default: /etc/saltern/cluster.yaml]
    file: Option<PathBuf>,
    /// The bundle whose programs check the flags and feature gates [default: the master's, or the one that bootstrap would find]
    #[arg(long, value_name = "FILE", conflicts_with = "schema")]
    #[cfg_attr(not(feature = "node"), arg(hide = true, value_parser = |_: &str| Err::<PathBuf, _>("a client cannot run a bundle's programs")))]
    bundle: Option<PathBuf>,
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
    let path =
        args.file.map(|path| if path.is_dir() { path.join(saltern_api::Contents::CONFIG) } else { path });
    let file = ConfigFile::read(path.as_deref())?.unwrap_or_else(|| {
        output::remark(format_args!("note: there is no {}, so these are the defaults", paths::CONFIG));
        ConfigFile::defaults()
    });
    match check(&file, args.bundle.as_deref().map(Bundle::open).transpose()?) {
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

fn check(ConfigFile { name, text }: &ConfigFile, bundle: Option<Bundle>) -> Result<Parsed, Problems> {
    let mut parsed = config::parse(name, text)?;
    #[cfg(feature = "node")]
    let bundle = bundle.or_else(|| saltern_setup::bundle::at_hand(&parsed.config));
    parsed.notes.extend(match bundle {
        #[cfg(feature = "node")]
        Some(bundle) => saltern_master::components::check(name, text, &bundle)?,
        _ => config::components::check(name, text, None)?,
    });
    Ok(parsed)
}
