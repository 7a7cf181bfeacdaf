use std::process::ExitCode;

use anyhow::Result;
use saltern_api::{Request, Rollback, Takeover};
use serde_json::json;

use crate::{
    admin,
    output::{self, Out, say},
};

/// Makes the master on this host the leader, even if etcd is down or its store has gone back in time
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  saltern takeover --test\n  saltern takeover")]
pub struct Args {
    /// Say what would happen, and change nothing
    #[arg(long)]
    test: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub fn run(Args { test, out }: Args) -> Result<ExitCode> {
    let takeover: Takeover = admin::block_on(admin::ask(Request::Takeover { preview: test }))?;
    if takeover == Takeover::Needless && !admin::is_local()? {
        return Err(output::usage(
            "from here only the leader answers. To move the lead: saltern run NODE 'saltern takeover'",
        ));
    }
    if out == Out::Json {
        return output::json(&json!({"takeover": takeover, "test": test})).map(|()| ExitCode::SUCCESS);
    }
    say(match (takeover, test) {
        (Takeover::Needless, _) => "This master leads already.",
        (Takeover::ThroughEtcd, true) => {
            "etcd answers, so this master would take the lead and lose nothing. Running jobs would be cut short."
        }
        (Takeover::ThroughEtcd, false) => "This master leads now. Run again any job that was cut short.",
        (Takeover::WithoutEtcd, true) => {
            "etcd is down, so this master would raise the epoch and decide alone. Whatever another master \
             decided that this one has not heard of would be lost."
        }
        (Takeover::WithoutEtcd, false) => {
            "This master has raised the epoch and decides alone. Once etcd is back, its store replaces the others'."
        }
        (Takeover::AfterRollback, true) => {
            "The store has gone back in time. This master would raise the epoch, so that nodes take its plans again."
        }
        (Takeover::AfterRollback, false) => {
            "This master has raised the epoch, so nodes take its plans again."
        }
    });
    if takeover == Takeover::AfterRollback {
        say(format_args!("\n{}", Rollback::CONSEQUENCES));
    }
    Ok(ExitCode::SUCCESS)
}
