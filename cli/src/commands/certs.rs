use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use console::style;
use saltern_api::{Expiries, Expiry, Renewal, Request, Rotate, Rotated, Validity};

use super::highstate::TargetKind;
use crate::{
    admin,
    display::{job, table},
    output::{self, Out, say},
};

/// Lists when certificates expire, renews them, and rotates keys
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  saltern certs\n  saltern certs renew\n  saltern certs rotate ca --test")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t, global = true)]
    out: Out,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Lists every CA, leaf and agent identity with its expiry; the default
    #[command(after_help = "Example:\n  saltern certs list --out json")]
    List,
    /// Renews every leaf now; this also recovers from expired ones, or a wrong clock
    #[command(after_help = "Examples:\n  saltern certs renew\n  saltern certs renew 'w*' --test")]
    Renew {
        #[command(flatten)]
        target: TargetKind,
        /// The nodes, as for highstate
        #[arg(default_value = "*", value_name = "TARGET")]
        expression: String,
        /// Show what would change and restart, and write nothing
        #[arg(long)]
        test: bool,
    },
    /// Replaces a key in stages, with the API up; run it again to finish one that was cut short
    #[command(
        after_help = "Examples:\n  saltern certs rotate encryption-key\n  saltern certs rotate service-account-key --grace 10m"
    )]
    Rotate {
        /// The key to replace
        key: Key,
        /// Show the stages and what they would restart, and write nothing
        #[arg(long)]
        test: bool,
        /// How long pods get to read their new tokens before the old key goes [default: 1m]
        #[arg(long, value_parser = humantime::parse_duration)]
        grace: Option<Duration>,
        /// Put new tokens in service account token Secrets; copies of the old ones stop working
        #[arg(long)]
        reissue_token_secrets: bool,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Key {
    /// Encrypts Secrets in etcd
    #[value(name = "encryption-key")]
    Encryption,
    /// Signs service account tokens
    #[value(name = "service-account-key")]
    ServiceAccount,
    /// The Kubernetes CA, and its intermediate for the CSR API
    Ca,
}

pub fn run(Args { action, out }: Args) -> Result<ExitCode> {
    let (request, shows_states) = match action.unwrap_or(Action::List) {
        Action::List => return list(out),
        Action::Renew { target, expression, test } => {
            (Request::Renew(Renewal { target: target.compound(&expression), preview: test }), test)
        }
        Action::Rotate { key, test, grace, reissue_token_secrets } => {
            let what = match key {
                Key::Encryption => Rotated::EncryptionKey,
                Key::ServiceAccount => Rotated::ServiceAccountKey,
                Key::Ca => Rotated::Ca,
            };
            let grace_seconds = grace.map(|grace| grace.as_secs());
            (Request::Rotate(Rotate { what, preview: test, grace_seconds, reissue_token_secrets }), false)
        }
    };
    let account = admin::block_on(async { job::follow(admin::job(request).await?, shows_states).await })?;
    match out {
        Out::Json => account.show_steps_as_json()?,
        Out::Text if shows_states => account.show_states(out)?,
        Out::Text => {}
    }
    if shows_states && out == Out::Text {
        account.show_restarts();
    }
    Ok(output::exit(account.succeeded))
}

fn list(out: Out) -> Result<ExitCode> {
    let expiries: Expiries = admin::block_on(admin::ask(Request::Certificates))?;
    if out == Out::Json {
        return output::json(&expiries).map(|()| ExitCode::SUCCESS);
    }
    let row = |one: &Expiry| {
        let status = match one.status {
            Validity::Valid => style("valid"),
            Validity::Due => style("due").yellow(),
            Validity::Expired => style("expired").red(),
            Validity::NotYetValid => style("not yet valid").red(),
        };
        let (expires, left) = (table::time(one.not_after), roughly(one.not_after - expiries.now));
        [
            table::list(&one.node),
            one.name.clone(),
            expires,
            left,
            table::list(one.renew_at.map(table::time)),
            status.to_string(),
        ]
    };
    table::show(
        ["NODE", "CERTIFICATE", "EXPIRES", "LEFT", "RENEWS", "STATUS"],
        expiries.certificates.iter().map(row),
    );
    if expiries.certificates.iter().any(|one| matches!(one.status, Validity::Expired | Validity::NotYetValid))
    {
        say(format_args!(
            "\nSome are out of date by the master's clock, which says {}. If that is right, run `saltern certs renew`.",
            table::time(expiries.now)
        ));
    }
    if let Some(rotation) = expiries.rotation {
        say(format_args!(
            "\nA rotation is at \"{}\": `saltern certs rotate {}` finishes it.",
            rotation.stage, rotation.of
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// In the largest unit of which there are at least two.
fn roughly(seconds: i64) -> String {
    let units = [(365 * 86_400, "y"), (86_400, "d"), (3600, "h"), (60, "m"), (1, "s")];
    let unit = units.into_iter().find(|(length, _)| seconds >= 2 * length);
    unit.map_or_else(|| "-".into(), |(length, letter)| format!("{}{letter}", seconds / length))
}
