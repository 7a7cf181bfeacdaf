//! The `saltern` binary: arguments, wiring and display.

mod admin;
mod commands;
mod config_file;
mod confirm;
mod contexts;
mod display;
mod folder;
mod output;
mod preflight;
mod private_file;
mod scrub;
#[cfg(feature = "node")]
mod service;
mod ssh;
#[cfg(feature = "node")]
mod terminal;
mod token_input;
mod version;

use std::process::ExitCode;

use clap::Parser;
#[cfg(not(feature = "node"))]
use saltern_model::paths;
#[cfg(feature = "node")]
use saltern_setup::paths;

#[cfg(feature = "node")]
#[global_allocator]
static ALLOCATOR: saltern_master::Allocator = saltern_master::Allocator;

/// Turns Linux servers into a Kubernetes cluster and keeps it healthy.
#[derive(Parser)]
#[command(name = "saltern", version = version::TEXT.as_str(), after_help = "Example:\n  saltern status")]
struct Cli {
    /// The cluster, as `saltern context list` names it [default: $SALTERN_CONTEXT, this host's master, or the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    // /tmp is often memory, and downloads and unpacked archives can be large.
    let on_disk = std::path::Path::new("/var/tmp");
    if std::env::var_os("TMPDIR").is_none() && on_disk.is_dir() {
        let _ = tempfile::env::override_temp_dir(on_disk);
    }
    let Cli { context, command } = Cli::parse();
    let ended = command.run(context);
    admin::close();
    ended.unwrap_or_else(|error| {
        output::complain(format_args!("{error:#}"));
        let is_usage = error.is::<output::Usage>();
        #[cfg(feature = "node")]
        let is_usage = is_usage || matches!(error.downcast_ref(), Some(saltern_setup::Error::Usage(_)));
        ExitCode::from(if is_usage { 2 } else { 1 })
    })
}
