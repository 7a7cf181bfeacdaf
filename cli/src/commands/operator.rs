use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use saltern_api::{Invitation, Operator, OperatorName, Request};
use serde_json::json;

use crate::{
    admin,
    confirm::confirm,
    display::table,
    output::{self, Out, remark, say},
};

/// Adds, lists and removes those who may use the master from other machines
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern operator add ada")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// How to print the result
    #[arg(long, value_enum, default_value_t, global = true)]
    out: Out,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Prints a single-use token for `saltern login`; run it again for each further machine
    #[command(after_help = "Examples:\n  saltern operator add ada\n  saltern operator add ci --read-only")]
    Add {
        /// The name that `saltern jobs` and the audit trail show
        name: OperatorName,
        /// The operator may look and preview, but change nothing and see no secret
        #[arg(long)]
        read_only: bool,
        /// How long the token works
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        ttl: Duration,
    },
    /// Lists the operators
    #[command(after_help = "Example:\n  saltern operator list")]
    List,
    /// Shuts an operator out, on every machine and at once
    #[command(after_help = "Example:\n  saltern operator remove ada")]
    Remove {
        /// As `saltern operator list` shows it
        name: OperatorName,
        /// Do not ask before removing yourself
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn run(Args { action, out }: Args) -> Result<ExitCode> {
    match action {
        Action::Add { name, read_only, ttl } => {
            let invitation =
                Invitation { name: name.clone(), is_read_only: read_only, ttl_seconds: ttl.as_secs() };
            let token: String = admin::block_on(admin::ask(Request::AddOperator(invitation)))?;
            match out {
                Out::Text => say(token),
                Out::Json => output::json(&json!({"name": name, "token": token}))?,
            }
            let ttl = humantime::format_duration(ttl);
            remark(format_args!("On {name}'s machine, within {ttl}, run: saltern login TOKEN"));
        }
        Action::List => list(admin::block_on(admin::ask(Request::Operators))?, out)?,
        Action::Remove { name, yes } => {
            let own = admin::remote()?.filter(|remote| remote.operator() == name.to_string());
            if let Some(remote) = own.filter(|_| !yes) {
                let consequence = format!(
                    "You are {name}. Only another operator, or root on a master, can let you in again."
                );
                confirm(&[consequence], Some(&remote.name))?;
            }
            let removed = admin::block_on(admin::ask::<()>(Request::RemoveOperator(name.clone())));
            // An operator who removes themself is shut out before the answer.
            if !(own.is_some() && removed.as_ref().is_err_and(|it| it.is::<admin::ShutOut>())) {
                removed?;
            }
            remark(format_args!(
                "{name} is shut out. Jobs that they began go on, and any kubeconfig or token that they made works \
                 until it expires: `saltern audit --user {name}` lists those."
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(operators: Vec<Operator>, out: Out) -> Result<()> {
    if out == Out::Json {
        return output::json(&operators);
    }
    let row = |it: Operator| {
        [
            it.name.to_string(),
            if it.is_read_only { "read-only" } else { "all" }.into(),
            it.logins.to_string(),
            table::list(it.renewed_at.map(table::time)),
            table::list(it.token_expires_at.map(table::time)),
            it.added_by,
        ]
    };
    table::show(
        ["NAME", "RIGHTS", "LOGINS", "RENEWED", "TOKEN EXPIRES", "ADDED BY"],
        operators.into_iter().map(row),
    );
    Ok(())
}
