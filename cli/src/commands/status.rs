use std::process::ExitCode;

use anyhow::Result;
use console::style;
use saltern_api::{Condition, Member, Node, Request, Stage, Status};

use crate::{
    admin,
    display::table,
    output::{self, Out, say},
};

/// Shows each node, each etcd member and each master
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern status --out json")]
pub struct Args {
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub fn run(args: Args) -> Result<ExitCode> {
    show(args.out)
}

pub fn show(out: Out) -> Result<ExitCode> {
    let status: Status = admin::block_on(admin::ask(Request::Status))?;
    if out == Out::Json {
        return output::json(&status).map(|()| ExitCode::SUCCESS);
    }
    table::show(
        ["NODE", "ROLES", "ADDRESSES", "VERSION", "CONNECTED", "CONVERGED", "READY"],
        status.nodes.iter().map(row),
    );
    say("");
    let members = status.etcd.iter().map(|member| {
        [
            member.name.to_string(),
            member
                .problem
                .as_ref()
                .map_or_else(|| "healthy voter".into(), |problem| style(problem).red().to_string()),
        ]
    });
    table::show(["ETCD MEMBER", "HEALTH"], members);
    show_masters(&status);
    if let Some(rollback) = &status.rollback {
        say(format_args!("\n{} {rollback}", style("Warning:").red()));
    }
    if let Some(failure) = &status.upload_failure {
        say(format_args!("\n{} the latest backup has not reached S3: {failure}.", style("Warning:").red()));
    }
    for warning in &status.warnings {
        say(format_args!("\n{} {warning}.", style("Warning:").yellow()));
    }
    for node in &status.nodes {
        match &node.condition {
            Condition::Failed(reason) | Condition::Waiting(reason) => {
                say(format_args!("\n{}: {reason}", node.name))
            }
            Condition::Drifted(states) => say(format_args!(
                "\n{} has drifted: {}\nTo mend it: saltern highstate {0}",
                node.name,
                states.join("; ")
            )),
            Condition::Unknown | Condition::Converged => {}
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A cluster's only master is the one that was asked, so it goes without saying.
fn show_masters(status: &Status) {
    if status.masters.len() < 2 {
        return;
    }
    let row = |master: &Member| {
        let part = if status.leader.as_ref() == Some(&master.name) { "leader" } else { "standby" };
        let health = master
            .problem
            .as_ref()
            .map_or_else(|| "ready".into(), |problem| style(problem).red().to_string());
        [master.name.to_string(), part.into(), health]
    };
    say("");
    table::show(["MASTER", "PART", "HEALTH"], status.masters.iter().map(row));
}

fn row(node: &Node) -> [String; 7] {
    let converged = match (node.stage, &node.condition) {
        (Stage::Leaving | Stage::Revoked, _) => "leaving",
        (Stage::Kubeadm, _) => "not adopted",
        (_, Condition::Failed(_)) => "failed",
        (_, Condition::Waiting(_)) => "waiting",
        (_, Condition::Drifted(_)) => "drifted",
        (Stage::Joining, _) | (_, Condition::Unknown) => "joining",
        (Stage::Joined, Condition::Converged) => "yes",
    };
    let yes_or_no = |holds| if holds { "yes" } else { "no" };
    let mark = |word: &str| if word == "yes" { word.to_owned() } else { style(word).red().to_string() };
    [
        node.name.to_string(),
        table::list(&node.roles),
        table::list(&node.addresses),
        table::list(&node.kubelet_version),
        mark(yes_or_no(node.connected)),
        mark(converged),
        mark(node.ready.map_or("unknown", yes_or_no)),
    ]
}
