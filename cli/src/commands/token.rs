use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use saltern_api::{Request, Terms};
use saltern_model::{NodeName, Role};
use saltern_wire::Token;
use serde_json::json;

use crate::{
    admin,
    display::table,
    output::{self, Out, remark, say},
};

/// Creates, lists and revokes join tokens
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern token create --uses 10")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// How to print the result
    #[arg(long, value_enum, default_value_t, global = true)]
    out: Out,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Prints a new token
    #[command(after_help = "Example:\n  saltern token create --roles control-plane,etcd,worker --name cp2")]
    Create {
        /// The node's roles, unless cluster.yaml spells them out
        #[arg(long, value_delimiter = ',', default_value = "worker")]
        roles: Vec<Role>,
        /// The only name that the node may have
        #[arg(long)]
        name: Option<NodeName>,
        /// How long the token works
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        ttl: Duration,
        /// How many machines may use it
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        uses: u32,
        /// Let a rebuilt machine take over --name from the one that has it
        #[arg(long, requires = "name", conflicts_with = "uses")]
        replace: bool,
    },
    /// Lists the tokens that still work
    #[command(after_help = "Example:\n  saltern token list")]
    List,
    /// Makes a token stop working
    #[command(after_help = "Example:\n  saltern token revoke 3f09c2aa")]
    Revoke {
        /// The token's id, or the token itself
        id: String,
    },
}

pub fn run(Args { action, out }: Args) -> Result<ExitCode> {
    match action {
        Action::Create { roles, name, ttl, uses, replace } => {
            let expires_at = admin::block_on(admin::now())?.saturating_add_unsigned(ttl.as_secs());
            let terms =
                Terms { roles: roles.into_iter().collect(), name, expires_at, uses_left: uses, replace };
            let token: String = admin::block_on(admin::ask(Request::CreateToken(terms)))?;
            match out {
                Out::Text => say(token),
                Out::Json => output::json(
                    &json!({"id": token.parse::<Token>()?.id, "token": token, "expires_at": expires_at}),
                )?,
            }
        }
        Action::List => list(admin::block_on(admin::ask(Request::ListTokens))?, out)?,
        Action::Revoke { id } => {
            let id = id.parse::<Token>().map_or(id, |token| token.id);
            admin::block_on(admin::ask::<()>(Request::RevokeToken(id.clone())))?;
            remark(format_args!("The token {id} no longer works. Nodes that joined with it stay."));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(tokens: Vec<(String, Terms)>, out: Out) -> Result<()> {
    if out == Out::Json {
        return output::json(&tokens.into_iter().collect::<std::collections::BTreeMap<_, _>>());
    }
    let row = |(id, terms): (String, Terms)| {
        [
            id,
            table::list(terms.roles),
            table::list(terms.name),
            terms.uses_left.to_string(),
            table::time(terms.expires_at),
        ]
    };
    table::show(["ID", "ROLES", "NAME", "USES LEFT", "EXPIRES"], tokens.into_iter().map(row));
    Ok(())
}
