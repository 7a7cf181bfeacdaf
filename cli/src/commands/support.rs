//! One archive with all that it takes to find out what is wrong.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    pin::pin,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use flate2::{Compression, write::GzEncoder};
use futures::StreamExt;
use saltern_api::{Finding, Inquiry, Request};
use saltern_wire::now;

use super::highstate::TargetKind;
use crate::{
    admin,
    display::{progress::step, table},
    output::{self, remark, say, usage},
    scrub::scrub,
    version,
};

/// Collects versions, config, plans, reports and logs into one archive, without secrets
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern support\n  saltern support 'L@cp1,w3' --since 2h -o /tmp/w3.tar.gz\n  \
                        saltern support --local"
)]
pub struct Args {
    #[command(flatten)]
    target: TargetKind,
    /// As for highstate
    #[arg(value_name = "TARGET", default_value = "*")]
    expression: String,
    /// Take this host alone, and ask no master
    #[arg(long, conflicts_with = "expression")]
    local: bool,
    /// How far back the logs go
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = humantime::parse_duration)]
    since: Duration,
    /// The file to write [default: saltern-support-TIME.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if (args.local || admin::is_local()?) && !nix::unistd::geteuid().is_root() {
        bail!("only root can read the logs and the plans: run this with sudo");
    }
    let name = format!("saltern-support-{}", table::time(now()).replace([':', '-'], ""));
    let path = args.output.clone().unwrap_or_else(|| format!("{name}.tar.gz").into());
    if path.exists() {
        return Err(usage(format_args!("{} exists: choose another file with --output", path.display())));
    }
    let cannot_write = || format!("cannot write {}", path.display());
    let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))
        .with_context(cannot_write)?;
    let mut archive = Archive::new(draft.reopen()?, name);
    archive.add("version.txt", format!("saltern {}\n", *version::TEXT))?;
    let missing = admin::block_on(step("Collect", collect(&args, &mut archive)))?;
    archive.tar.into_inner()?.finish()?.flush().with_context(cannot_write)?;
    draft.persist_noclobber(&path).with_context(cannot_write)?;

    missing.iter().for_each(remark);
    say(path.display());
    remark(
        "Keys, tokens and the secrets that saltern knows are masked. Names, addresses and logs are not: look before you send it.",
    );
    Ok(output::exit(missing.is_empty()))
}

/// Says what could not be had. Whatever stops the master, this host's own part is still there.
async fn collect(args: &Args, archive: &mut Archive) -> Result<Vec<String>> {
    let mut missing = Vec::new();
    if !args.local {
        let inquiry =
            Inquiry { target: args.target.compound(&args.expression), since_seconds: args.since.as_secs() };
        match from_master(inquiry, archive, &mut missing).await {
            Ok(()) => return archive.add("missing.txt", missing.join("\n")).map(|()| missing),
            Err(error) if error.is::<output::Usage>() || !admin::is_local()? => return Err(error),
            Err(error) => missing.push(format!("Only this host is in the archive, since {error:#}")),
        }
    }
    #[cfg(feature = "node")]
    for (path, text) in saltern_agent::support::collect(&crate::paths::agent_home(), args.since.as_secs()) {
        archive.add(&format!("this-host/{path}"), text)?;
    }
    archive.add("missing.txt", missing.join("\n")).map(|()| missing)
}

async fn from_master(inquiry: Inquiry, archive: &mut Archive, missing: &mut Vec<String>) -> Result<()> {
    let mut findings = pin!(admin::answers::<Finding>(Request::Support(inquiry)).await?);
    while let Some(finding) = findings.next().await {
        match finding? {
            Finding::File { path, text } => archive.add(&path, text)?,
            Finding::Missing(reason) => missing.push(reason),
            Finding::End => break,
        }
    }
    Ok(())
}

struct Archive {
    tar: tar::Builder<GzEncoder<File>>,
    folder: String,
}

impl Archive {
    fn new(file: File, folder: String) -> Self {
        Self { tar: tar::Builder::new(GzEncoder::new(file, Compression::default())), folder }
    }

    fn add(&mut self, path: &str, text: String) -> Result<()> {
        let text = scrub(&text);
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len().try_into()?);
        header.set_mode(0o600);
        header.set_mtime(now().unsigned_abs());
        let added = self.tar.append_data(&mut header, format!("{}/{path}", self.folder), text.as_bytes());
        added.with_context(|| format!("cannot add {path:?} to the archive"))
    }
}
