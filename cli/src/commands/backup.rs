use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use futures::{TryStreamExt, future::ready};
use saltern_api::{Backup, Request};
use saltern_wire::job::Event;

use crate::{
    admin::{self, Remote},
    display::{job, progress::step},
    folder,
    output::{self, remark, say, usage},
    private_file,
};

/// Writes the config, the trees, the master's store and keys, and a snapshot of etcd to one file
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  saltern backup /mnt/backups/demo.backup --recipient age1…\n  \
                        (umask 077; saltern backup --print-key >backup-key.txt)")]
pub struct Args {
    /// On a master, an earlier backup of this name is replaced once the new one is whole; elsewhere it must be new
    #[arg(required_unless_present = "print_key")]
    file: Option<PathBuf>,
    /// Encrypt it to this age public key; may be repeated [default: backup.recipients in cluster.yaml]
    #[arg(long = "recipient", short, value_name = "KEY")]
    recipients: Vec<String>,
    /// Check that a backup could be made, and write nothing
    #[arg(long)]
    test: bool,
    /// Print the key that opens scheduled backups with no recipients, and make no backup
    #[arg(long, conflicts_with_all = ["file", "recipients", "test"])]
    print_key: bool,
}

pub fn run(Args { file, recipients, test, .. }: Args) -> Result<ExitCode> {
    let Some(file) = file else {
        say(admin::block_on(admin::ask::<String>(Request::BackupKey))?.trim_end());
        return Ok(ExitCode::SUCCESS);
    };
    if file.as_os_str() == "-" || file.starts_with("s3:") {
        return Err(usage("give a file's name. To have backups sent to S3, set backup.s3 in cluster.yaml"));
    }
    let file =
        std::path::absolute(&file).map_err(|error| usage(format_args!("cannot use {file:?}: {error}")))?;
    if folder::is_in_a_tree(&file) {
        return Err(usage(
            "a file among the states or the pillar is applied with them: write the backup elsewhere",
        ));
    }
    let asked = Backup { file, recipients, preview: test };
    admin::block_on(async {
        Ok(output::exit(match admin::remote()? {
            Some(remote) => fetch(remote, asked).await?,
            None => job::follow(admin::job(Request::Backup(asked)).await?, false).await?.succeeded,
        }))
    })
}

/// The master writes it, and this machine fetches it.
async fn fetch(remote: &Remote, asked: Backup) -> Result<bool> {
    let (file, is_preview) = (asked.file.clone(), asked.preview);
    if file.symlink_metadata().is_ok() {
        return Err(usage(format_args!("{} exists: give the name of a new file", file.display())));
    }
    let draft = private_file::draft(&file)?;
    let connection = remote.connect().await?;
    let reserved = connection.reserve(&file).await?;
    let events = admin::job(Request::Backup(Backup { file: reserved.clone(), ..asked })).await?;
    // They say that it is written, which is so only once it is here.
    let mut notes = Vec::new();
    let events = events.try_filter(|event| {
        if let Event::Note(note) = event {
            notes.push(note.clone());
        }
        ready(!matches!(event, Event::Note(_)))
    });
    let succeeded = job::follow(events, false).await?.succeeded;
    if succeeded && !is_preview {
        let download = async {
            connection.download(&reserved, draft.reopen()?).await?;
            Ok(draft.persist_noclobber(&file)?)
        };
        step("Fetch it", download)
            .await
            .with_context(|| format!("{} was not written, so run this again", file.display()))?;
    }
    notes.iter().for_each(remark);
    Ok(succeeded)
}
