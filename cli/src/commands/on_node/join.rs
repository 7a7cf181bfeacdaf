use std::{
    env,
    io::{self, IsTerminal, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, ExitCode},
};

use anyhow::Result;
use saltern_model::{Digest, NodeName};
use saltern_setup::{
    ThisHost, adopt, install,
    join::{self, Join},
};
use saltern_wire::Token;

use crate::{
    admin,
    output::{self, usage},
    preflight::Preflight,
    terminal::Terminal,
    token_input,
};

/// Enrolls this machine, and follows it until it is Ready
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern join saltern1.3f09c2aa.…\n  saltern join --token-file token.txt\n  \
                        saltern join --master 192.0.2.11 --fingerprint 9b1e…"
)]
#[command(group(clap::ArgGroup::new("way").required(true).args(["token", "token_file", "master"])))]
pub struct Args {
    /// From `saltern token create`, or - to read it from standard input
    token: Option<String>,
    /// Read the token from a file, which keeps it out of the process list
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Ask this master without a token, and wait for `saltern node accept`
    #[arg(long, value_name = "ADDRESS", requires = "fingerprint")]
    master: Option<String>,
    /// The master's fingerprint, from `saltern node pending`
    #[arg(long, requires = "master")]
    fingerprint: Option<Digest>,
    /// This node's name [default: the token's, or the hostname]
    #[arg(long)]
    name: Option<NodeName>,
    /// Take this node over from kubeadm as it runs, once `saltern adopt` has done the first
    #[arg(long, conflicts_with = "master")]
    adopt: bool,
    /// With --adopt, let cluster.yaml hold where this node's own settings differ
    #[arg(long, requires = "adopt")]
    replace_settings: bool,
    #[command(flatten)]
    preflight: Preflight,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.token.as_deref() == Some("-") && io::stdin().is_terminal() {
        install::require_root()?;
    }
    let token = token_input::read(args.token.as_deref(), args.token_file.as_deref())?;
    if token.as_ref().is_some_and(Token::is_for_operator) {
        return Err(usage(
            "this token is an operator's, for `saltern login`: get a node's from `saltern token create`",
        ));
    }
    install::require_root()?;
    if let Some(text) = args.token.as_deref().filter(|text| *text != "-") {
        return Err(hide_token(text).into());
    }
    let (masters, ca) = match (&token, &args.master, args.fingerprint) {
        (Some(token), ..) => (token.masters.clone(), token.ca),
        (None, Some(master), Some(ca)) => (token_input::locate(master)?, ca),
        _ => return Err(usage("give a token, or --master with --fingerprint")),
    };
    let proof = token.as_ref().map(Token::proof);
    let asked = Join { masters, ca, proof, name: args.name, overrides: args.preflight.into() };
    let terminal = &Terminal::default();
    admin::block_on(async {
        Ok(output::exit(match args.adopt {
            true => adopt::join(terminal, asked, args.replace_settings).await?,
            false => join::run(&ThisHost, terminal, asked).await?,
        }))
    })
}

/// Starts again with the token on standard input, since any user can read a process's arguments.
/// Returns only if that fails.
fn hide_token(token: &str) -> io::Error {
    let again = || {
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(token.split_whitespace().collect::<String>().as_bytes())?;
        let mut command = Command::new(env::current_exe()?);
        command.args(env::args_os().skip(1).map(|word| if word == token { "-".into() } else { word }));
        command.stdin(reader);
        Ok(command)
    };
    again().map_or_else(|error| error, |mut command| command.exec())
}
