use std::{
    fs,
    path::{Component, Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use saltern_api::{Contents, Files, Request};
use saltern_model::plan::Body;
use saltern_pillar::config;

use crate::{
    admin, folder,
    output::{say, usage},
    private_file,
};

const SCHEMA: &str = "cluster.schema.json";
const PARTS: [&str; 3] = ["states", "pillar", Contents::CONFIG];
const NEW_CONFIG: &str = "\
# yaml-language-server: $schema=cluster.schema.json
apiVersion: saltern/v1
kind: Cluster
name: NAME

# `saltern up` reaches each node as `ssh DESTINATION` does, and needs root or passwordless sudo there.
nodes:
  # cp1: {ssh: admin@192.0.2.11, roles: [master, control-plane, etcd, worker]}
  # cp2: {ssh: admin@192.0.2.12, roles: [master, control-plane, etcd, worker]}
  # cp3: {ssh: admin@192.0.2.13, roles: [master, control-plane, etcd, worker]}
  # w1: {ssh: admin@192.0.2.21}
";

/// Writes a folder for git: the cluster's cluster.yaml, states/ and pillar/, or new ones if there is no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  saltern init demo\n  saltern init staging --new")]
pub struct Args {
    /// It may exist, as a fresh clone does, if it has none of the three
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Write one for a new cluster, although there is one to ask
    #[arg(long)]
    new: bool,
}

pub fn run(Args { folder, new }: Args) -> Result<ExitCode> {
    if let Some(found) = PARTS.map(|part| folder.join(part)).iter().find(|it| it.symlink_metadata().is_ok()) {
        return Err(usage(format_args!(
            "{} exists, and is left as it is: give another folder",
            found.display()
        )));
    }
    let shown = folder.display();
    if new || !admin::has_target()? {
        let top = || Files::from([("top.sls".into(), Body("base: {}\n".into()))]);
        let contents =
            Contents { text: new_config(&std::path::absolute(&folder)?), states: top(), pillar: top() };
        write(&folder, &contents)?;
        // So that no cluster that it has never seen takes it.
        folder::remember(&folder, &contents);
        say(format_args!(
            "{shown} is for a new cluster. List its nodes in cluster.yaml, then run: saltern up {shown}"
        ));
    } else {
        let contents: Contents = admin::block_on(admin::ask(Request::Contents))?;
        write(&folder, &contents)?;
        folder::remember(&folder, &contents);
        let name =
            config::parse(Contents::CONFIG, &contents.text).map_or("the cluster".into(), |it| it.config.name);
        say(format_args!(
            "{shown} has what {name} runs, with any secrets in it: before you commit it, replace those in the pillar \
             with what `saltern encrypt` prints. To change the cluster, run: saltern apply {shown}"
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// The cluster is named for the folder, since the name is what keeps a folder from the wrong cluster.
fn new_config(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
    let name = format!("{:.50}", if words.is_empty() { "cluster".into() } else { words.join("-") });
    NEW_CONFIG.replace("NAME", saltern_states::to_yaml(&name.trim_end_matches('-').into()).trim_end())
}

/// The config comes last, so that half a folder cannot be applied. Only this user can read the files.
fn write(folder: &Path, contents: &Contents) -> Result<()> {
    let failed = || format!("cannot write in {}", folder.display());
    let draft =
        fs::create_dir_all(folder).and_then(|()| tempfile::tempdir_in(folder)).with_context(failed)?;
    for (path, bytes) in contents.files() {
        let is_inside = Path::new(&path).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside, "the master sent {path:?}, which is no path in a folder");
        private_file::write(&draft.path().join(path), bytes)?;
    }
    if folder.join(SCHEMA).symlink_metadata().is_err() {
        fs::write(folder.join(SCHEMA), format!("{:#}\n", config::schema())).with_context(failed)?;
    }
    let mut parts = PARTS.into_iter().filter(|part| draft.path().join(part).exists());
    parts.try_for_each(|part| fs::rename(draft.path().join(part), folder.join(part))).with_context(failed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_config_is_valid_as_it_is_and_with_its_nodes_listed() {
        let read = |text: &str| config::parse("cluster.yaml", text).unwrap().config;
        assert_eq!(read(&new_config("demo".as_ref()).replace("  # ", "  ")).nodes.len(), 4);
        let names =
            ["/srv/Prod_EU 1", "/", "010", "no"].map(|folder| read(&new_config(folder.as_ref())).name);
        assert_eq!(names, ["prod-eu-1", "cluster", "010", "no"]);
    }
}
