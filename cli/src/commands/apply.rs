use std::{
    collections::BTreeSet,
    io::{IsTerminal, stdin},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use saltern_api::{Proposal, Renumber, Request, Revision, RoleChange, Rollout, Trees};

use super::{
    highstate::{How, agree_to, roll_out},
    upgrade::DrainArgs,
};
use crate::{
    admin,
    config_file::ConfigFile,
    folder::Folder,
    output::{remark, usage},
    paths,
    preflight::Lockout,
};

/// Adopts a folder, or a changed cluster.yaml, and rolls it out, stopping at the first node that fails
#[derive(clap::Args)]
#[command(
    mut_group("DrainArgs", |group| group.requires("renumber")),
    after_help = "Examples:\n  saltern apply . --test --detailed-exit-code\n  saltern apply .\n  saltern apply --revision 3\n  \
                  saltern apply . --renumber --test"
)]
pub struct Args {
    /// A folder with cluster.yaml, states/ and pillar/, or a cluster.yaml alone [default, on a master: /etc/saltern/cluster.yaml]
    #[arg(value_name = "DIR|FILE")]
    path: Option<PathBuf>,
    /// Go back to an earlier config and its trees, by its number in `saltern config list`
    #[arg(long, value_name = "N", conflicts_with = "path")]
    revision: Option<u64>,
    /// Replace revision N, which is in force, although the folder has not seen it
    #[arg(long, value_name = "N", requires = "path")]
    overwrite: Option<u64>,
    /// Also upload this bundle, with the cluster's own binaries: for another architecture, or with more images
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Allow a change of the pod ranges, the Service ranges or the families, which restarts pods
    #[arg(long)]
    renumber: bool,
    /// Renumber although this check of preflight finds fault with the new ranges; may repeat
    #[arg(long, value_name = "NAME", requires = "renumber", value_parser = ["routes", "accept-ra"])]
    skip_check: Vec<String>,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    how: How,
    #[command(flatten)]
    lockout: Lockout,
}

pub fn run(args: Args) -> Result<ExitCode> {
    admin::block_on(async {
        let folder = args.path.as_deref().filter(|path| path.is_dir()).map(Folder::read).transpose()?;
        let (file, trees) = match (&folder, args.revision) {
            (Some(folder), _) => (folder.config(), None),
            (None, Some(number)) => recall(number).await?,
            (None, None) => (read_file(args.path.as_deref())?, None),
        };
        let (_config, is_local) = (file.parse()?, admin::is_local()?);
        #[cfg(feature = "node")]
        if is_local {
            args.lockout.check(_config.access.ssh.as_deref())?;
        }
        let renumber = args.renumber.then(|| Renumber {
            drain_seconds: args.drain.seconds(),
            eviction: args.drain.eviction(),
            skipped_checks: args.skip_check.clone(),
        });
        let mut proposal = Proposal { trees, renumber, ..file.proposal(args.bundle.as_deref())? };
        if let Some(folder) = &folder {
            proposal.trees = Some(with_history(folder, args.overwrite).await?);
            // Before any question is asked, or any file is sent.
            admin::ask::<BTreeSet<String>>(Request::Changes(Proposal { bundle: None, ..proposal.clone() }))
                .await?;
        }
        // With trees, or from elsewhere, the master puts the files in place itself.
        let installs = is_local && proposal.trees.is_none();
        let taken = || {
            folder.iter().for_each(Folder::remember);
            if installs { file.install() } else { Ok(()) }
        };
        propose(proposal, &args.how, taken).await
    })
}

/// The folder's trees, with what it has seen of the cluster's history.
pub async fn with_history(folder: &Folder, overwrite: Option<u64>) -> Result<Trees> {
    Ok(folder.trees(&admin::ask::<Vec<Revision>>(Request::Revisions).await?, overwrite))
}

pub async fn propose(proposal: Proposal, how: &How, taken: impl FnOnce() -> Result<()>) -> Result<ExitCode> {
    let confirmed: Vec<RoleChange> = admin::ask(Request::RoleChanges(proposal.clone())).await?;
    let lines: Vec<_> = confirmed.iter().map(ToString::to_string).collect();
    let is_asked = confirmed.iter().any(|change| change.needs_consent() || stdin().is_terminal());
    if is_asked && !how.yes && !how.test {
        agree_to(&lines)?;
    } else {
        lines.iter().for_each(remark);
    }
    roll_out(
        Rollout { target: "*".into(), proposal: Some(proposal), confirmed, ..Rollout::default() },
        how,
        taken,
    )
    .await
}

async fn recall(number: u64) -> Result<(ConfigFile, Option<Trees>)> {
    let file =
        ConfigFile { name: format!("revision {number}"), text: admin::ask(Request::Recall(number)).await? };
    let history: Vec<Revision> = admin::ask(Request::Revisions).await?;
    let has_trees = history.iter().any(|it| it.number == number && it.has_trees);
    if !has_trees {
        remark(format_args!(
            "note: revision {number} was recorded without its trees, so they stay as they are"
        ));
    }
    Ok((file, has_trees.then_some(Trees::OfRevision(number))))
}

fn read_file(path: Option<&Path>) -> Result<ConfigFile> {
    if path.is_none() && !admin::is_local()? {
        return Err(usage("name the folder to apply, as in `saltern apply .`"));
    }
    let folder = path.and_then(|path| std::path::absolute(path).ok()?.parent().map(Path::to_owned));
    let has_trees = |folder: &PathBuf| ["states", "pillar"].iter().any(|tree| folder.join(tree).is_dir());
    if let Some(folder) = folder.filter(has_trees).filter(|folder| folder != Path::new(paths::CONFIG_DIR)) {
        remark(format_args!(
            "note: the trees beside it are left out: `saltern apply {}` takes them too",
            folder.display()
        ));
    }
    ConfigFile::read(path)?.ok_or_else(|| {
        usage(format_args!("there is no {}: name the folder or the file to apply", paths::CONFIG))
    })
}
