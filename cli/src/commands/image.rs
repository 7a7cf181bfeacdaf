use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use saltern_api::{Batch, Image, ImageChange, ImageJob, ImageList, Request};
use tempfile::TempDir;

use super::highstate::parse_batch;
use crate::{
    admin,
    display::table,
    output::{self, Out, say, usage},
    paths,
};

/// Gives images to every node, without a registry
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern image add app.tar.gz")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// How to print the result
    #[arg(long, value_enum, default_value_t, global = true)]
    out: Out,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Adds the images in archives from `docker save`, or OCI archives, compressed or not
    #[command(
        after_help = "Examples:\n  saltern image add app.tar.gz\n  docker save app:1.0 | saltern image add -"
    )]
    Add {
        /// An archive, or - for standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The image's name, in place of the one in the archive
        #[arg(long, value_name = "NAME:TAG")]
        name: Option<String>,
        #[command(flatten)]
        how: How,
    },
    /// Lists the images that were added
    #[command(after_help = "Example:\n  saltern image list")]
    List,
    /// Takes images off the master and the nodes
    #[command(after_help = "Example:\n  saltern image remove app:1.0")]
    Remove {
        /// As `saltern image list` shows it, or as a pod names it
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        how: How,
    },
}

#[derive(clap::Args)]
struct How {
    /// At most this many nodes at a time, as a number or a percentage [default: all]
    #[arg(long, short, value_parser = parse_batch)]
    batch: Option<Batch>,
    /// Check it and show the steps, and change nothing
    #[arg(long)]
    test: bool,
}

pub fn run(Args { action, out }: Args) -> Result<ExitCode> {
    let mut copies = Vec::new();
    let (change, How { batch, test }) = match action {
        Action::List => return list(out),
        Action::Remove { names, how } => (ImageChange::Remove(names), how),
        Action::Add { files, name: Some(_), .. } if files.len() > 1 => {
            return Err(usage("--name is for one file"));
        }
        Action::Add { files, name, how } => {
            let files = files.iter().map(|file| for_master(file, &mut copies)).collect::<Result<_>>()?;
            (ImageChange::Add { files, name }, how)
        }
    };
    let request = Request::ChangeImages(ImageJob { change, batch, preview: test });
    admin::block_on(super::upgrade::follow(request, out)).map(output::exit)
}

/// The master cannot open this process's pipes, so it is given a copy of what comes through one.
fn for_master(file: &Path, copies: &mut Vec<TempDir>) -> Result<PathBuf> {
    let unreadable = |error| usage(format_args!("cannot read {}: {error}", file.display()));
    let mut source: Box<dyn io::Read> = if file == Path::new("-") {
        Box::new(io::stdin())
    } else if fs::metadata(file).map(|found| found.is_file() || found.is_dir()).map_err(unreadable)? {
        return fs::canonicalize(file).map_err(unreadable);
    } else {
        Box::new(File::open(file).map_err(unreadable)?)
    };
    let place = if admin::is_local()? { paths::MASTER_STATE.into() } else { tempfile::env::temp_dir() };
    let doing = || format!("cannot write in {}", place.display());
    let folder = TempDir::new_in(&place).with_context(doing)?;
    let path = folder.path().join("piped archive");
    if File::create(&path).and_then(|mut copy| io::copy(&mut source, &mut copy)).with_context(doing)? == 0 {
        return Err(usage(format_args!(
            "nothing came through {}",
            if file == Path::new("-") { Path::new("standard input") } else { file }.display()
        )));
    }
    copies.push(folder);
    Ok(path)
}

fn list(out: Out) -> Result<ExitCode> {
    let list: ImageList = admin::block_on(admin::ask(Request::Images))?;
    if out == Out::Json {
        return output::json(&list).map(|()| ExitCode::SUCCESS);
    }
    let row =
        |it: &Image| [it.name.clone(), it.arch.clone(), HumanBytes(it.size).to_string(), it.digest.short()];
    table::show(["NAME", "ARCH", "SIZE", "DIGEST"], list.images.iter().map(row));
    if !list.behind.is_empty() {
        say(format_args!("\nNot yet up to date: {}", table::list(&list.behind)));
    }
    Ok(ExitCode::SUCCESS)
}
