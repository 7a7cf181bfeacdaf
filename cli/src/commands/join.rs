use std::{
    env,
    fs::File,
    io::{self, IsTerminal, Write},
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, ExitCode},
};

use anyhow::Result;
use saltern_model::{Digest, NodeName, ports};
use saltern_setup::{
    ThisHost, install,
    join::{self, Join},
};
use saltern_wire::Token;

use crate::{
    admin,
    config_file::read_text,
    operator::Terminal,
    output::{self, remark, usage},
    preflight::Preflight,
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
    #[command(flatten)]
    preflight: Preflight,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let token = read_token(&args)?;
    install::require_root()?;
    if let Some(text) = args.token.as_deref().filter(|text| *text != "-") {
        return Err(hide_token(text).into());
    }
    let (masters, ca) = match (&token, &args.master, args.fingerprint) {
        (Some(token), ..) => (token.masters.clone(), token.ca),
        (None, Some(master), Some(ca)) => (locate(master)?, ca),
        _ => return Err(usage("give a token, or --master with --fingerprint")),
    };
    let proof = token.as_ref().map(Token::proof);
    let asked = Join { masters, ca, proof, name: args.name, overrides: args.preflight.into() };
    admin::block_on(async { Ok(output::exit(join::run(&ThisHost, &Terminal::default(), asked).await?)) })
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

fn read_token(args: &Args) -> Result<Option<Token>> {
    let text = match (args.token.as_deref(), &args.token_file) {
        (Some("-"), _) => {
            if io::stdin().is_terminal() {
                install::require_root()?;
                remark("Paste the token, then press Enter and Ctrl-D.");
            }
            read_text(Ok(io::stdin()), Token::MAX_BYTES)
                .map_err(|error| usage(format_args!("cannot read the token: {error}")))?
        }
        (Some(text), _) => text.to_owned(),
        (None, Some(file)) => read_text(File::open(file), Token::MAX_BYTES)
            .map_err(|error| usage(format_args!("cannot read {}: {error}", file.display())))?,
        (None, None) => return Ok(None),
    };
    text.parse().map(Some).map_err(usage)
}

/// An address or a name, with or without a port.
fn locate(master: &str) -> Result<Vec<SocketAddr>> {
    if let Ok(address) = master.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(vec![(address, ports::MASTER).into()]);
    }
    let found = master.to_socket_addrs().or_else(|_| (master, ports::MASTER).to_socket_addrs());
    Ok(found.map_err(|error| usage(format_args!("cannot find the master {master}: {error}")))?.collect())
}
