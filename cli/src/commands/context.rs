use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use crate::{
    contexts::{Context, Contexts},
    display::table,
    output::{self, Out, remark},
};

/// Lists the clusters that this user has logged in to, and chooses among them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  saltern context\n  saltern context use staging")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t, global = true)]
    out: Out,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Lists the contexts; this is the default
    #[command(after_help = "Example:\n  saltern context list")]
    List,
    /// Makes commands go to that cluster
    #[command(after_help = "Example:\n  saltern context use staging")]
    Use {
        /// As `saltern context list` shows it
        name: String,
    },
    /// Deletes a context and its key from this machine
    #[command(after_help = "Example:\n  saltern context remove staging")]
    Remove {
        /// As `saltern context list` shows it
        name: String,
    },
}

pub fn run(Args { action, out }: Args) -> Result<ExitCode> {
    let contexts = Contexts::find()?;
    match action.unwrap_or(Action::List) {
        Action::List => list(&contexts, out)?,
        Action::Use { name } => {
            let Context { cluster, operator, .. } = contexts.read(&name)?;
            contexts.mark(&name)?;
            remark(format_args!("The current context is {name}: {operator} on {cluster}."));
        }
        Action::Remove { name } => {
            contexts.remove(&name)?;
            remark(format_args!(
                "The context {name} is gone. Its operator stays until `saltern operator remove`."
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(contexts: &Contexts, out: Out) -> Result<()> {
    contexts.names().iter().filter_map(|name| contexts.read(name).err()).for_each(output::complain);
    let (all, current) = (contexts.all(), contexts.marked());
    let is_current = |name: &String| current.as_ref() == Some(name);
    if out == Out::Json {
        let entry = |(name, it): (&String, &Context)| {
            json!({"name": name, "current": is_current(name), "cluster": it.cluster, "operator": it.operator,
                   "read_only": it.is_read_only, "masters": it.addresses()})
        };
        return output::json(&Vec::from_iter(all.iter().map(entry)));
    }
    let row = |(name, it): (&String, &Context)| {
        [
            if is_current(name) { "*" } else { "" }.into(),
            name.clone(),
            it.cluster.clone(),
            format!("{}{}", it.operator, if it.is_read_only { " (read-only)" } else { "" }),
            table::list(it.addresses()),
        ]
    };
    table::show(["CURRENT", "NAME", "CLUSTER", "OPERATOR", "MASTERS"], all.iter().map(row));
    Ok(())
}
