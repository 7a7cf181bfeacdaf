//! The `saltern` binary: arguments, wiring and display.

mod admin;
mod commands;
mod config_file;
mod display;
mod operator;
mod output;
mod preflight;
mod service;
mod version;

use std::process::ExitCode;

use clap::Parser;
use saltern_setup::paths;

/// Turns Linux servers into a Kubernetes cluster and keeps it healthy.
#[derive(Parser)]
#[command(name = "saltern", version = version::TEXT.as_str(), after_help = "Example:\n  saltern status")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    // /tmp is often memory, and downloads and unpacked archives can be large.
    let on_disk = std::path::Path::new("/var/tmp");
    if std::env::var_os("TMPDIR").is_none() && on_disk.is_dir() {
        let _ = tempfile::env::override_temp_dir(on_disk);
    }
    Cli::parse().command.run().unwrap_or_else(|error| {
        output::complain(format_args!("{error:#}"));
        let is_usage = error.is::<output::Usage>()
            || matches!(error.downcast_ref(), Some(saltern_setup::Error::Usage(_)));
        ExitCode::from(if is_usage { 2 } else { 1 })
    })
}
