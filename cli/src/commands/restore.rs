use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use saltern_api::{Origin, Recovery, Request};
use saltern_model::NodeName;
use saltern_setup::{
    ThisHost,
    restore::{self, Restore},
};

use crate::{admin, config_file::ConfigFile, display::job, operator::Terminal, output, preflight::Preflight};

/// Brings the cluster back from a backup, on a blank machine, or from one surviving etcd member
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern restore demo.backup --identity key.txt    # on a blank machine\n  \
                  saltern restore --from-member cp1                 # on the master, after etcd lost its quorum"
)]
pub struct Args {
    /// What `saltern backup` wrote
    #[arg(required_unless_present = "from_member")]
    file: Option<PathBuf>,
    /// The age secret key's file, for an encrypted backup; may be repeated [default: /etc/saltern/backup-key.txt]
    #[arg(long = "identity", short, value_name = "FILE")]
    identities: Vec<PathBuf>,
    /// A bundle of the versions that the cluster ran; give both, for a backup made during an upgrade [default: as bootstrap finds one]
    #[arg(long = "bundle", value_name = "FILE")]
    bundles: Vec<PathBuf>,
    /// The lost master whose place this host takes [default: the one with its address or name, else the first]
    #[arg(long)]
    name: Option<NodeName>,
    /// Use this in place of the backup's cluster.yaml, as when that lists this node at another address
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Start etcd again from this member's data, and have the others join it afresh
    #[arg(long, value_name = "NODE", conflicts_with_all = ["file", "identities", "bundles", "name", "config"])]
    from_member: Option<NodeName>,
    /// Check everything and say what would be done, but change nothing
    #[arg(long)]
    test: bool,
    #[command(flatten)]
    preflight: Preflight,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { file, identities, bundles, name, config, from_member, test: preview, preflight } = args;
    let succeeded = admin::block_on(async {
        if let Some(member) = from_member {
            let request = Request::Restore(Recovery { origin: Origin::Member(member), preview });
            return Ok(job::follow(admin::job(request).await?, false).await?.succeeded);
        }
        let file = file.ok_or_else(|| output::usage("give a backup, or --from-member"))?;
        let config = config.map(|path| ConfigFile::read(Some(&path))).transpose()?;
        let config = config.flatten().map(|file| file.source());
        let asked = Restore { file, identities, bundles, name, config, preview, overrides: preflight.into() };
        Ok(restore::run(&ThisHost, &Terminal::default(), asked).await?)
    })?;
    Ok(output::exit(succeeded))
}
