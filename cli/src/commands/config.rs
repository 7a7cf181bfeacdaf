use std::{io::Write, process::ExitCode};

use anyhow::Result;
use saltern_api::{Request, Revision};
use serde_json::json;

use crate::{
    admin,
    display::table,
    output::{self, Out, usage},
};

/// Shows the revisions that the cluster has had; `saltern apply --revision` goes back to one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  diff <(saltern config show 3) <(saltern config show)")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// How to print the result
    #[arg(long, value_enum, default_value_t, global = true)]
    out: Out,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Lists the revisions
    #[command(after_help = "Example:\n  saltern config list")]
    List,
    /// Prints a revision's cluster.yaml exactly as it was applied, with any secrets in it
    #[command(after_help = "Example:\n  saltern config show 3")]
    Show {
        /// [default: the one in force]
        revision: Option<u64>,
    },
}

pub fn run(Args { action, out }: Args) -> Result<ExitCode> {
    let all: Vec<Revision> = admin::block_on(admin::ask(Request::Revisions))?;
    let find = |number: Option<u64>| {
        all.iter()
            .rfind(|revision| number.map_or(revision.is_in_force, |number| revision.number == number))
            .ok_or_else(|| usage("there is no such revision: `saltern config list` lists them"))
    };
    match (action, out) {
        (Action::List, Out::Json) => {
            let entry = |it: &Revision| {
                json!({"number": it.number, "adopted_at": it.adopted_at, "in_force": it.is_in_force, "user": it.user,
                       "source": it.source, "commit": it.commit, "withdrawn": it.is_withdrawn, "has_trees": it.has_trees})
            };
            output::json(&all.iter().map(entry).collect::<Vec<_>>())?;
        }
        (Action::List, Out::Text) => {
            let row = |it: &Revision| {
                [
                    it.number.to_string(),
                    table::time(it.adopted_at),
                    if it.is_in_force {
                        "yes"
                    } else if it.is_withdrawn {
                        "withdrawn"
                    } else {
                        ""
                    }
                    .into(),
                    table::list(Some(&it.user).filter(|user| !user.is_empty())),
                    table::list(&it.commit),
                    it.source.to_string(),
                ]
            };
            table::show(["REVISION", "ADOPTED", "IN FORCE", "BY", "COMMIT", "FROM"], all.iter().map(row));
        }
        (Action::Show { revision }, Out::Json) => output::json(find(revision)?)?,
        (Action::Show { revision }, Out::Text) => {
            drop(std::io::stdout().write_all(find(revision)?.text.as_bytes()))
        }
    }
    Ok(ExitCode::SUCCESS)
}
