use std::{
    io::{IsTerminal, stdin},
    process::ExitCode,
};

use anyhow::Result;
use saltern_api::{About, Applicant, Reboot, Rejoin, Removal, Request, RoleChange, Status};
use saltern_model::{NodeName, Role, Roles};
use serde_json::json;

use crate::{
    admin,
    display::table,
    output::{self, Out, say},
};

/// Lists, accepts, reboots and removes nodes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern node remove w3")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// How to print the result
    #[arg(long, value_enum, default_value_t, global = true)]
    out: Out,
}

#[derive(clap::Subcommand)]
enum Action {
    /// The same as `saltern status`
    #[command(after_help = "Example:\n  saltern node list")]
    List,
    /// Lists the machines that ask to join without a token, and how to ask
    #[command(after_help = "Example:\n  saltern node pending")]
    Pending,
    /// Admits a machine that asked without a token
    #[command(after_help = "Example:\n  saltern node accept w3 --fingerprint 5d41402abc4b")]
    Accept {
        /// As `saltern node pending` shows it
        name: NodeName,
        /// What the machine printed, to be sure that it is the one
        #[arg(long)]
        fingerprint: Option<String>,
    },
    /// Drains a node, takes it out of etcd and revokes its identity; it may be dead
    #[command(after_help = "Example:\n  saltern node remove w3 --drain-timeout 10m")]
    Remove {
        /// The node's name
        name: NodeName,
        #[command(flatten)]
        drain: super::upgrade::DrainArgs,
        /// Check the removal and show its steps, and change nothing
        #[arg(long)]
        test: bool,
        /// Do not ask, as a terminal does for a node that is more than a worker
        #[arg(long, short)]
        yes: bool,
    },
    /// Drains nodes, reboots them and gives them back, keeping etcd's quorum and the API
    #[command(after_help = "Examples:\n  saltern node reboot cp2\n  saltern node reboot '*' --batch 25%")]
    Reboot {
        /// A glob or a compound, as for highstate
        target: String,
        #[command(flatten)]
        pace: super::upgrade::PaceArgs,
        /// Check the reboot and show its steps, and change nothing
        #[arg(long)]
        test: bool,
    },
    /// Takes a member whose data is lost or damaged out of etcd, and back in with a fresh copy
    #[command(after_help = "Example:\n  saltern node rejoin cp2")]
    Rejoin {
        /// The node's name
        name: NodeName,
        /// Check the quorum and show the steps, and change nothing
        #[arg(long)]
        test: bool,
    },
}

pub fn run(Args { action, out }: Args) -> Result<ExitCode> {
    let request = match action {
        Action::List => return super::status::show(out),
        Action::Pending => return admin::block_on(pending(out)),
        Action::Accept { name, fingerprint } => {
            let applicant: Applicant = admin::block_on(admin::ask(Request::Accept { name, fingerprint }))?;
            match out {
                Out::Json => output::json(&applicant)?,
                Out::Text => say(format_args!(
                    "{} is accepted, with the key {}.",
                    applicant.name,
                    applicant.fingerprint.short()
                )),
            }
            return Ok(ExitCode::SUCCESS);
        }
        Action::Remove { name, drain, test, yes } => {
            if !test && !yes && stdin().is_terminal() {
                confirm_removal(&name)?;
            }
            Request::Remove(Removal {
                name,
                drain_seconds: drain.seconds(),
                eviction: drain.eviction(),
                preview: test,
            })
        }
        Action::Reboot { target, pace, test } => {
            Request::Reboot(Reboot { target, pace: pace.into(), preview: test })
        }
        Action::Rejoin { name, test } => Request::Rejoin(Rejoin { name, preview: test }),
    };
    admin::block_on(super::upgrade::follow(request, out)).map(output::exit)
}

fn confirm_removal(name: &NodeName) -> Result<()> {
    let status: Status = admin::block_on(admin::ask(Request::Status))?;
    let roles = status.nodes.into_iter().filter(|node| node.name == *name).flat_map(|node| node.roles);
    let loses: Roles = roles.filter(|role| *role != Role::Worker).collect();
    if loses.is_empty() {
        return Ok(());
    }
    super::highstate::agree_to(&[RoleChange { node: name.clone(), gains: Roles::new(), loses }.to_string()])
}

async fn pending(out: Out) -> Result<ExitCode> {
    let about: About = admin::ask(Request::About).await?;
    let applicants: Vec<Applicant> = admin::ask(Request::Applicants).await?;
    if out == Out::Json {
        output::json(
            &json!({"masters": about.addresses, "fingerprint": about.fingerprint, "pending": applicants}),
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    let row = |one: &Applicant| {
        [one.name.to_string(), one.from.ip().to_canonical().to_string(), one.fingerprint.short()]
    };
    table::show(["NAME", "FROM", "FINGERPRINT"], applicants.iter().map(row));
    if let Some(master) = about.addresses.first() {
        say(format_args!(
            "\nA machine asks with:\n  saltern join --master {} --fingerprint {}",
            master.ip(),
            about.fingerprint
        ));
    }
    Ok(ExitCode::SUCCESS)
}
