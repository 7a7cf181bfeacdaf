//! Enrolls this machine, and follows it until it is Ready.

use std::{
    env,
    fs::File,
    io::{self, IsTerminal, Write},
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, ExitCode},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures::stream;
use saltern_agent::{
    enroll::{self, Candidate},
    facts,
    home::Enrollment,
};
use saltern_model::{Digest, Facts, NodeName, ports};
use saltern_wire::{
    Token, frame,
    protocol::{Admission, Request},
    quic,
};

use crate::{
    admin,
    config_file::read_text,
    display::{job, progress::step},
    install,
    output::{self, remark, say, usage},
    paths,
    preflight::Preflight,
};

/// How long a master that went away during a join is waited for.
const MASTER_PATIENCE: Duration = Duration::from_secs(120);
const ASK_AGAIN: Duration = Duration::from_secs(1);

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
    let mut candidate = match (&token, &args.master, args.fingerprint) {
        (Some(token), ..) => Candidate::new(paths::agent_home(), token.masters.clone(), token.ca)?,
        (None, Some(master), Some(ca)) => Candidate::new(paths::agent_home(), locate(master)?, ca)?,
        _ => return Err(usage("give a token, or --master with --fingerprint")),
    };
    (candidate.proof, candidate.name) = (token.as_ref().map(Token::proof), args.name.clone());
    admin::block_on(join(&candidate, &args.preflight))
}

async fn join(candidate: &Candidate, preflight: &Preflight) -> Result<ExitCode> {
    let (began, facts) = (Instant::now(), facts::gather());
    let former = paths::agent_home().read::<Enrollment>()?;
    if former.as_ref().is_some_and(|former| former.ca != candidate.ca) {
        bail!("this machine is a node of another cluster: run `saltern reset` here first");
    }
    let inquiry = step("Reach the master", async { Ok(candidate.inquire(&facts).await?) }).await?;
    let Admission::Possible { name, known, expectation, ssh } = inquiry else {
        bail!("the master's answer is not understood")
    };
    if former.is_some() && !known {
        bail!(
            "this machine was removed from the cluster, or joined after the backup that the cluster was restored \
             from, and still has what it had then: run `saltern reset` here first"
        );
    }
    step("Check this host", async { preflight.run(&expectation, ssh.as_deref()) }).await?;
    if candidate.proof.is_none() && !known {
        remark(format_args!(
            "On the master, run: saltern node accept {name} --fingerprint {}",
            candidate.fingerprint().short()
        ));
    }
    step(&format!("Enroll {name}"), enroll_and_start(candidate, &facts)).await?;
    let succeeded = follow().await?;
    if succeeded {
        say(format_args!("\n{name} has joined, after {:.1} s.", began.elapsed().as_secs_f64()));
    } else {
        remark("\nMend the cause above, then run the same command again: it goes on from here.");
    }
    Ok(output::exit(succeeded))
}

async fn enroll_and_start(candidate: &Candidate, facts: &Facts) -> Result<()> {
    // An agent that is looking for the master at a former address would be slow to try the new one.
    let has_moved =
        paths::agent_home().read::<Enrollment>()?.is_some_and(|held| held.masters != candidate.masters);
    while let Admission::Waiting { .. } = candidate.apply(facts).await? {
        tokio::time::sleep(ASK_AGAIN).await;
    }
    install::AGENT.start(install::binary()? || has_moved)
}

/// Shows this node's join job, and says whether it succeeded. A master that restarts begins the job again.
pub async fn follow() -> Result<bool> {
    let mut lost_at = None;
    loop {
        let attempt = async {
            let connection = enroll::connect(&paths::agent_home()).await?;
            let events = quic::open(&connection, &Request::Join).await?;
            lost_at = None;
            let events = stream::unfold(events, |mut events| async {
                Some((frame::read_reply(&mut events).await.map_err(Into::into), events))
            });
            job::follow(events, false).await
        };
        let error = match attempt.await {
            Ok(account) => return Ok(account.succeeded),
            Err(error) => error,
        };
        let is_refusal = matches!(error.downcast_ref(), Some(saltern_wire::Error::Refused(_)));
        if is_refusal || lost_at.is_some_and(|at: Instant| at.elapsed() > MASTER_PATIENCE) {
            return Err(error);
        }
        if lost_at.is_none() {
            remark(format_args!("Waiting for the master, since {error}"));
            lost_at = Some(Instant::now());
        }
        tokio::time::sleep(ASK_AGAIN).await;
    }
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
