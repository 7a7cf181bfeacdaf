use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use saltern_model::NodeName;
use saltern_setup::{
    ThisHost,
    bootstrap::{self, Bootstrap},
    install,
};

use crate::{admin, config_file::ConfigFile, output, preflight::Preflight, terminal::Terminal};

/// Makes this host the first node of a cluster; bootstrap.sh runs this
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo saltern bootstrap --config cluster.yaml --bundle saltern-bundle.tar"
)]
pub struct Args {
    /// The cluster's description [default: /etc/saltern/cluster.yaml if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The binaries and images [default: saltern-bundle.tar beside this program or in /usr/local/share/saltern, else one is built]
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// This node's name [default: the hostname]
    #[arg(long)]
    name: Option<NodeName>,
    #[command(flatten)]
    preflight: Preflight,
}

pub fn run(Args { config, bundle, name, preflight }: Args) -> Result<ExitCode> {
    // Only root may read the usual config.
    install::require_root()?;
    let config = ConfigFile::read(config.as_deref())?.map(|file| file.source());
    let asked = Bootstrap { config, trees: None, bundle, name, overrides: preflight.into() };
    admin::block_on(async { Ok(output::exit(bootstrap::run(&ThisHost, &Terminal::default(), asked).await?)) })
}
