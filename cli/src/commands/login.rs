use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use rcgen::PublicKeyData;
use saltern_api::{Identity, Login, Session, Welcome};
use saltern_model::Secret;
use saltern_wire::{Error, Token};

use crate::{
    admin,
    contexts::{Context, Contexts},
    output::{remark, say, usage},
    token_input,
};

/// Makes this user's commands go to a cluster, from any machine and without root
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern login saltern1.op3f09c2aa.…\n  saltern login --token-file token.txt --name staging"
)]
#[command(group(clap::ArgGroup::new("way").required(true).args(["token", "token_file"])))]
pub struct Args {
    /// From `saltern operator add`, or - to read it from standard input
    token: Option<String>,
    /// Read the token from a file, which keeps it out of the process list
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The new context's name [default: the cluster's]
    #[arg(long)]
    name: Option<String>,
    /// Reach the masters here and not at their own addresses, as behind NAT; give it for each
    #[arg(long = "master", value_name = "ADDRESS")]
    masters: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let token = token_input::read(args.token.as_deref(), args.token_file.as_deref())?;
    let Some(token) = token.filter(Token::is_for_operator) else {
        return Err(usage(
            "this token is a node's, for `saltern join`: get one from `saltern operator add NAME`",
        ));
    };
    let given = args.masters.iter().map(|it| token_input::locate(it)).collect::<Result<Vec<_>>>()?.concat();
    let contexts = Contexts::find()?;
    let name = args.name.or_else(admin::chosen_context);
    if let Some(name) =
        name.as_ref().filter(|name| contexts.read(name).is_ok_and(|it| it.identity.ca != token.ca))
    {
        return Err(usage(format_args!(
            "the context {name} is another cluster's: choose another with --name, or run `saltern context remove {name}`"
        )));
    }
    let addresses = if given.is_empty() { token.masters.clone() } else { given.clone() };
    let exchange = async |login| match Session::log_in(&addresses, token.ca, login).await {
        Err(error @ Error::Silent(_)) => {
            bail!(
                "{error}. If this machine reaches it at another address, give that with --master. The token still works"
            )
        }
        Err(Error::WrongMaster(at)) => {
            bail!("the master at {at} is not the one that made this token: check the address")
        }
        answer => answer.map_err(admin::typed),
    };
    admin::block_on(log_in(&contexts, &token, name, given, exchange))?;
    Ok(ExitCode::SUCCESS)
}

/// Makes a key, has `exchange` get its certificate, and makes that the current context. Gives its name.
pub async fn log_in(
    contexts: &Contexts,
    token: &Token,
    name: Option<String>,
    given: Vec<SocketAddr>,
    exchange: impl AsyncFnOnce(Login) -> Result<Welcome>,
) -> Result<String> {
    contexts.check_room(name.as_deref())?;
    let key = saltern_wire::certificate::new_key()?;
    let welcome = exchange(Login { proof: token.proof(), public_key: key.subject_public_key_info() }).await?;
    let identity =
        Identity { ca: token.ca, key: Secret::new(key.serialize_pem()), certificate: String::new() };
    let context = Context::new(&welcome, identity, given);
    let name = name.unwrap_or_else(|| contexts.name_for(&context));
    contexts.write(&name, &context)?;
    contexts.mark(&name)?;
    let rights = if context.is_read_only { ", read-only" } else { "" };
    say(format_args!(
        "Logged in to {} as {}{rights}. The current context is {name}.",
        context.cluster, context.operator
    ));
    if welcome.version != env!("CARGO_PKG_VERSION") {
        remark(format_args!(
            "note: the master runs saltern {}, and this is {}",
            welcome.version,
            env!("CARGO_PKG_VERSION")
        ));
    }
    if admin::is_on_a_master() {
        remark(format_args!(
            "note: root's commands still go to the master on this host, unless you pass --context {name}"
        ));
    }
    Ok(name)
}
