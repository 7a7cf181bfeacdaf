//! Brings a cluster back. From a backup, this host first becomes its master; the rest is the master's
//! job. Each step looks before it acts, so the whole is finished by running it again.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, bail};
use saltern_agent::{enroll::Candidate, facts, home::Enrollment};
use saltern_api::{About, Origin, Recovery, Request};
use saltern_master::{
    Rebuild,
    archive::{self, Archive, Identities},
};
use saltern_model::{Digest, Facts, NodeName, ports};
use saltern_pillar::node;

use super::bootstrap::find_bundle;
use crate::{
    admin,
    config_file::ConfigFile,
    display::{job, progress::step},
    install,
    output::{self, remark, say},
    paths,
    preflight::Preflight,
};

/// Brings the cluster back from a backup, on a blank machine, or from one surviving etcd member
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern restore demo.backup --identity key.txt    # on a blank machine\n  \
                  saltern restore --from-member cp1                 # on the master, after etcd lost its quorum"
)]
pub struct Args {
    /// What `saltern backup` wrote
    #[arg(required_unless_present = "from_member")]
    file: Option<PathBuf>,
    /// The age secret key's file, for an encrypted backup; may be repeated
    #[arg(long = "identity", short, value_name = "FILE")]
    identities: Vec<PathBuf>,
    /// A bundle of the versions that the cluster ran [default: as bootstrap finds one]
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// The lost master whose place this host takes [default: the one with its address or name, else the first]
    #[arg(long)]
    name: Option<NodeName>,
    /// Use this in place of the backup's cluster.yaml, as when that lists this node at another address
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Start etcd again from this member's data, and have the others join it afresh
    #[arg(long, value_name = "NODE", conflicts_with_all = ["file", "identities", "bundle", "name", "config"])]
    from_member: Option<NodeName>,
    /// Check everything and say what would be done, but change nothing
    #[arg(long)]
    test: bool,
    #[command(flatten)]
    preflight: Preflight,
}

pub fn run(args: Args) -> Result<ExitCode> {
    admin::block_on(async {
        match (&args.file, &args.from_member) {
            (Some(file), _) => from_backup(&args, file).await,
            (None, Some(member)) => recover(Origin::Member(member.clone()), args.test).await,
            (None, None) => Err(output::usage("give a backup, or --from-member")),
        }
    })
}

async fn from_backup(args: &Args, file: &Path) -> Result<ExitCode> {
    let identities = Identities::read(&args.identities).map_err(explain)?;
    let read = async { archive::read(file, &identities, &mut std::io::sink()).map_err(explain) };
    let archive = step("Check the backup", read).await?;
    say(&archive.contents.about);
    let (state_dir, facts) = (Path::new(paths::MASTER_STATE), facts::gather());
    if !Rebuild::is_installed(state_dir, &archive) {
        become_master(args, &archive, &identities, &facts).await?;
    } else if args.test {
        say("This backup is in place here already, and a restore would only finish what is left.");
    }
    if args.test {
        return Ok(ExitCode::SUCCESS);
    }
    step("Start the master and the agent", start(&facts)).await?;
    recover(Origin::Backup(archive.id), false).await
}

/// Every reason to refuse is found before the first write.
async fn become_master(args: &Args, archive: &Archive, identities: &Identities, facts: &Facts) -> Result<()> {
    let (state_dir, home) = (Path::new(paths::MASTER_STATE), paths::agent_home());
    install::require_root()?;
    if saltern_master::store_path(state_dir).exists() || home.read::<Enrollment>()?.is_some() {
        bail!(
            "the backup is sound, but this host is a node already, and a restore needs a blank one. If etcd has \
             only lost its quorum, run `saltern restore --from-member NODE` on the master, which loses less. \
             Otherwise run `saltern reset` here first"
        );
    }
    let given = args.config.as_deref().map(|path| ConfigFile::read(Some(path))).transpose()?;
    let file = given.flatten().unwrap_or_else(|| ConfigFile {
        name: "the backup's cluster.yaml".into(),
        text: archive.contents.config.clone(),
    });
    let config = file.parse()?;
    let rebuild =
        Rebuild::new(archive, &file.text, config.clone(), args.name.clone(), facts).map_err(explain)?;
    step("Check that the former cluster is gone", async { Ok(rebuild.check_alone().await?) }).await?;

    let bundle = step("Find the bundle", async {
        let mut wanted = config.clone();
        wanted.kubernetes.version = archive.contents.about.versions.get("kubernetes").cloned();
        let bundle = find_bundle(args.bundle.as_deref(), &wanted, !args.test)?;
        rebuild.choose_bundles(vec![bundle]).map_err(explain)
    })
    .await?;
    step("Check this host", async {
        let expected =
            node::expectation(&config, &rebuild.name, rebuild.entry.roles.clone(), bundle.manifest());
        args.preflight.run(&expected, config.access.ssh.as_deref())
    })
    .await?;
    rebuild.outline().iter().for_each(say);
    if args.test {
        return Ok(());
    }

    step("Put the config, the trees and the store in place", async {
        let candidate = Candidate::new(home, Vec::new(), Digest::default())?;
        candidate.keep_key()?;
        file.install()?;
        for moved in archive.contents.trees.install(Path::new(paths::CONFIG_DIR))? {
            remark(format_args!("What this host had there was moved to {}", moved.display()));
        }
        Ok(rebuild.install(state_dir, identities, &bundle, candidate.fingerprint())?)
    })
    .await
}

/// The store holds this machine's key, so it needs no token.
async fn start(facts: &Facts) -> Result<()> {
    let has_new_binary = install::binary()?;
    install::MASTER.start(has_new_binary)?;
    let about: About = admin::ask(Request::About).await?;
    let own_master = vec![(Ipv4Addr::LOCALHOST, ports::MASTER).into()];
    Candidate::new(paths::agent_home(), own_master, about.fingerprint)?.apply(facts).await?;
    install::AGENT.start(has_new_binary)
}

async fn recover(origin: Origin, preview: bool) -> Result<ExitCode> {
    let events = admin::job(Request::Restore(Recovery { origin, preview })).await?;
    Ok(output::exit(job::follow(events, false).await?.succeeded))
}

fn explain(error: saltern_master::Error) -> anyhow::Error {
    match error {
        saltern_master::Error::Usage(message) => output::usage(message),
        other => other.into(),
    }
}
