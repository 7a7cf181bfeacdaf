//! The operator's `cluster.yaml`, `states/` and `pillar/` on every master.
//!
//! Each master remembers what it last wrote or shared of each. Anything else that it finds there is
//! an operator's edit, which is moved aside and never written over.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use saltern_api::{Revision, Source};
use saltern_model::Digest;
use saltern_states::Tree;

use crate::{
    Error,
    error::{Context, Result, refuse},
    ledger::{Meta, revision_key},
    store::{META, Store, Write, decide::Duty, replicated::Replicated},
};

const CONFIG: &str = "cluster.yaml";
const TREES: [&str; 2] = ["states", "pillar"];
/// For each tree, since it goes into etcd.
const MAX_TREE_BYTES: usize = 32 << 20;

/// For a cluster with several masters.
pub fn check_size(trees: &[Tree; 2]) -> Result<()> {
    for (name, tree) in TREES.into_iter().zip(trees) {
        if tree.files().map(|(_, bytes)| bytes.len()).sum::<usize>() > MAX_TREE_BYTES {
            refuse!(
                "the {name} tree is over {} MiB, too much for several masters to share: move large files out of it",
                MAX_TREE_BYTES >> 20
            );
        }
    }
    Ok(())
}

/// Shares the trees that a job is about to render from.
pub fn record_trees(store: &Replicated, trees: &[Tree; 2]) -> Result<()> {
    if store.duty() == Duty::ReadOnly {
        return Ok(());
    }
    check_size(trees)?;
    let mut writes = Vec::new();
    for (name, tree) in TREES.into_iter().zip(trees) {
        let digest = digest(tree);
        if shared_tree(&*store.local, name)?.as_ref().map(self::digest) != Some(digest) {
            let files: Tree = tree.files().collect();
            writes.push(Write::put(tree_key(name), &files));
        }
        if store.local.read(&known_key(name))? != Some(digest) {
            writes.push(Write::put(known_key(name), &digest));
        }
    }
    if writes.is_empty() {
        return Ok(());
    }
    match store.commit(&writes) {
        // Nothing rendered from them can be released either.
        Err(Error::ReadOnly(_)) => Ok(()),
        other => other,
    }
}

/// Brings in the adopted config, if it has changed since this master last did. A file that was there
/// before the first time stays until the next change, unless `insists`. Gives where an edit was moved.
pub fn mirror_config(
    store: &(dyn Store + 'static),
    config_dir: &Path,
    insists: bool,
) -> Result<Option<PathBuf>> {
    let known = store.read::<Digest>(&known_key(CONFIG))?;
    match wanted_config(store)?.filter(|text| known != Some(Digest::of(text))) {
        Some(text) if known.is_some() || insists || !config_dir.join(CONFIG).exists() => {
            replace_config(store, config_dir, &text)
        }
        Some(text) => store.commit(&[Write::put(known_key(CONFIG), &Digest::of(text))]).map(|()| None),
        None => Ok(None),
    }
}

/// Whether this master has ever written the config there.
pub fn keeps_config(store: &(dyn Store + 'static)) -> Result<bool> {
    Ok(store.get(&known_key(CONFIG))?.is_some())
}

/// The latest. One that was withdrawn stays only if it was written on a master, where it is then corrected.
fn wanted_config(store: &(dyn Store + 'static)) -> Result<Option<String>> {
    let meta = store.require::<Meta>(META)?;
    let latest = store.read::<Revision>(&revision_key(meta.revision))?;
    Ok(match latest.filter(|latest| latest.source == Source::Master) {
        Some(latest) => Some(latest.text),
        None => store.read::<Revision>(&revision_key(meta.config_in_force()))?.map(|it| it.text),
    })
}

pub fn replace_config(
    store: &(dyn Store + 'static),
    config_dir: &Path,
    text: &str,
) -> Result<Option<PathBuf>> {
    let (path, mut aside) = (config_dir.join(CONFIG), None);
    let held = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(read.context(format_args!("read {}", path.display()))?),
    };
    if held.as_deref() != Some(text.as_bytes()) {
        if let Some(held) = held
            && store.read_all::<Revision>("config/")?.iter().all(|revision| revision.text.as_bytes() != held)
        {
            aside = Some(set_aside(&path)?);
        }
        put(&path, text.as_bytes())?;
    }
    store.commit(&[Write::put(known_key(CONFIG), &Digest::of(text))]).map(|()| aside)
}

/// Brings in the leader's trees if they have changed, or in any case if `insists`.
pub fn mirror_trees(store: &(dyn Store + 'static), config_dir: &Path, insists: bool) -> Result<()> {
    for name in TREES {
        let Some(wanted) = shared_tree(store, name)? else { continue };
        if insists || store.read::<Digest>(&known_key(name))? != Some(digest(&wanted)) {
            replace_tree(store, config_dir, name, &wanted)?;
        }
    }
    Ok(())
}

/// On the leader: puts a revision's trees in place, and if it `shares` them, on the standbys too.
pub fn replace_trees(
    store: &(dyn Store + 'static),
    config_dir: &Path,
    trees: &[Tree; 2],
    shares: bool,
) -> Result<Vec<PathBuf>> {
    let (mut moved, mut writes) = (Vec::new(), Vec::new());
    for (name, tree) in TREES.into_iter().zip(trees) {
        // The folder that was applied may be this very one, with a file open in an editor.
        let held = Tree::load(&config_dir.join(name))?;
        let written: Tree = held.files().filter(|(path, _)| !saltern_api::is_editor_file(path)).collect();
        if digest(&held) == digest(tree) || digest(&written) != digest(tree) {
            moved.extend(replace_tree(store, config_dir, name, tree)?);
        }
        if shares && shared_tree(store, name)?.as_ref().map(digest) != Some(digest(tree)) {
            writes.push(Write::put(tree_key(name), &tree.files().collect::<Tree>()));
        }
    }
    store.commit(&writes).map(|()| moved)
}

fn replace_tree(
    store: &(dyn Store + 'static),
    config_dir: &Path,
    name: &str,
    wanted: &Tree,
) -> Result<Option<PathBuf>> {
    let (root, known) = (config_dir.join(name), store.read::<Digest>(&known_key(name))?);
    let (mut held, mut aside) = (Tree::load(&root)?, None);
    // A link or a checkout is the operator's own, whatever it holds.
    let is_own = known == Some(digest(&held)) && !root.is_symlink() && !root.join(".git").exists();
    if !held.is_empty() && digest(&held) != digest(wanted) && !is_own {
        (held, aside) = (Tree::default(), Some(set_aside(&root)?));
    }
    let (held, files): (BTreeMap<_, _>, BTreeMap<_, _>) = (held.files().collect(), wanted.files().collect());
    for path in held.keys().filter(|path| !files.contains_key(*path)).map(|path| root.join(path)) {
        fs::remove_file(&path).context(format_args!("remove {}", path.display()))?;
        // Folders go once they are empty, since a file may take the name of one.
        let mut folders = path.ancestors().skip(1).take_while(|folder| *folder != root);
        let _ = folders.try_for_each(fs::remove_dir);
    }
    for (path, bytes) in files.iter().filter(|(path, bytes)| held.get(*path) != Some(bytes)) {
        put(&root.join(path), bytes)?;
    }
    store.commit(&[Write::put(known_key(name), &digest(wanted))]).map(|()| aside)
}

/// The first tree on this master that someone has changed.
pub fn edited(store: &(dyn Store + 'static), config_dir: &Path) -> Result<Option<&'static str>> {
    for name in TREES {
        let known = store.read::<Digest>(&known_key(name))?;
        if known.is_some() && known != Some(digest(&Tree::load(&config_dir.join(name))?)) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

fn set_aside(path: &Path) -> Result<PathBuf> {
    let names = (1u32..).map(|number| path.with_added_extension(format!("edited-{number}")));
    let aside = names.into_iter().find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
    fs::rename(path, &aside).context(format_args!("move {} aside", path.display()))?;
    tracing::warn!(
        "{} had edits that the revision in force lacks: they are now in {}",
        path.display(),
        aside.display()
    );
    Ok(aside)
}

fn put(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.and_then(|()| crate::disk::replace(path, bytes)).context(format_args!("write {}", path.display()))
}

fn digest(tree: &Tree) -> Digest {
    Digest::of(
        tree.files()
            .flat_map(|(path, bytes)| [Digest::of(path).0, Digest::of(bytes).0])
            .flatten()
            .collect::<Vec<_>>(),
    )
}

fn shared_tree(store: &(dyn Store + 'static), name: &str) -> Result<Option<Tree>> {
    store.read(&tree_key(name))
}

fn tree_key(name: &str) -> String {
    format!("tree/{name}")
}

fn known_key(name: &str) -> String {
    format!("local/known/{name}")
}
