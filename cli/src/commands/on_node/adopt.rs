use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use ipnet::IpNet;
use saltern_setup::adopt::{self, Adopt};

use crate::{admin, output, preflight::Preflight, terminal::Terminal};

/// Takes over a running kubeadm cluster, beginning with this control-plane node
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sudo saltern adopt --test\n  sudo saltern adopt --bundle saltern-bundle.tar"
)]
pub struct Args {
    /// Print the cluster.yaml and every difference, and change nothing
    #[arg(long)]
    test: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    /// The binaries and images, of the cluster's own minor version [default: as for bootstrap]
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// The range that the CNI takes pods' addresses from, if kubeadm was given none; one for each family
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    pod_range: Vec<IpNet>,
    #[command(flatten)]
    preflight: Preflight,
}

pub fn run(Args { test, yes, bundle, pod_range, preflight }: Args) -> Result<ExitCode> {
    let asked = Adopt { is_preview: test, bundle, pod_ranges: pod_range, overrides: preflight.into() };
    admin::block_on(async { Ok(output::exit(adopt::run(&Terminal { has_agreed: yes }, asked).await?)) })
}
