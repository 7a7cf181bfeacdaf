//! `file.copy` and `file.rename`.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use saltern_model::{
    Changes, Digest, Hasher,
    action::{
        file::{Copied, Rename},
        normal_path,
    },
};

use super::{absolute, attributes::Attributes, delete, expect_parent, look, resolve, walk};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    resource::{Resource, Setting, change},
};

pub struct Duplicate<'a>(pub Copied, pub Setting<'a>);

impl Duplicate<'_> {
    /// From where, and to where.
    fn ends(&self) -> Result<(PathBuf, PathBuf)> {
        let (source, name) = (absolute(&self.0.source)?, absolute(&self.0.name)?);
        let into = source.file_name().filter(|_| self.0.subdir && name.is_dir());
        apart(resolve(source)?, into.map_or(name.into(), |file| name.join(file)))
    }
}

impl Resource for Duplicate<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        expect_parent(absolute(&self.0.name)?, self.0.makedirs, self.1)?;
        let (from, to) = self.ends()?;
        if !from.exists() {
            return Err(Failure::Missing(format!("the source {} does not exist", from.display())));
        }
        if self.0.force && from.is_dir() && to.is_file() {
            return Err(Failure::Failed(format!(
                "{} is a file, and the source a directory: remove it first",
                to.display()
            )));
        }
        let is_settled = look(&to)?.is_some() && (!self.0.force || fingerprint(&from)? == fingerprint(&to)?);
        Ok(if is_settled { Changes::new() } else { change(to.display(), from.display().to_string()) })
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let (Self(copy, setting), (from, to)) = (self, self.ends()?);
        let given = Attributes::new(&copy.user, &copy.group, copy.mode);
        let mode = given.mode.filter(|_| !copy.preserve).or(look(&from)?.map(|source| source.mode()));
        Attributes { mode, ..given }.of_parents(copy.dir_mode, *setting).make_parent(&to, copy.makedirs)?;
        duplicate(writer, &from, &to, (!copy.preserve).then_some(given))?;
        Ok(found)
    }
}

pub struct Moved(pub Rename);

impl Resource for Moved {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let (from, to) = apart(absolute(&self.0.source)?.into(), absolute(&self.0.name)?.into())?;
        let is_due = look(&from)?.is_some() && (self.0.force || look(&to)?.is_none());
        Ok(if is_due { change(to.display(), from.display().to_string()) } else { Changes::new() })
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let (from, to) = (absolute(&self.0.source)?, absolute(&self.0.name)?);
        Attributes::default().make_parent(to, self.0.makedirs)?;
        match put_in_place(from, to) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                duplicate(writer, from, to, None)?;
                delete(from)?;
            }
            moved => moved.context(format_args!("move {}", from.display()))?,
        }
        Ok(found)
    }

    fn note(&self, _: &Host) -> Option<String> {
        let is_held_back = !self.0.force && self.0.source.exists() && self.0.name.exists();
        is_held_back.then(|| "not moved: the name is taken, and force is not set".into())
    }
}

/// Replacing a directory that holds the source would lose both.
fn apart(from: PathBuf, to: PathBuf) -> Result<(PathBuf, PathBuf)> {
    let real =
        |path: &Path| match (path.parent().and_then(|parent| parent.canonicalize().ok()), path.file_name()) {
            (Some(parent), Some(name)) => parent.join(name),
            _ => normal_path(path),
        };
    if real(&from).starts_with(real(&to)) || real(&to).starts_with(real(&from)) {
        return Err(Failure::Failed(format!("{} and {} overlap", from.display(), to.display())));
    }
    Ok((from, to))
}

/// A path and all below it, by the names that they have below it.
fn members(root: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let top = look(root)?;
    let below = if top.as_ref().is_some_and(Metadata::is_dir) { walk(root)? } else { Vec::new() };
    let below =
        below.into_iter().filter_map(|(path, found)| Some((path.strip_prefix(root).ok()?.into(), found)));
    Ok(top.map(|top| (PathBuf::new(), top)).into_iter().chain(below).collect())
}

fn below(root: &Path, name: &Path) -> PathBuf {
    root.components().chain(name.components()).collect()
}

/// A digest of the names, link targets and contents.
fn fingerprint(root: &Path) -> Result<Digest> {
    let mut hasher = Hasher::default();
    for (name, found) in members(root)? {
        let path = below(root, &name);
        let size = found.is_file().then_some(found.len());
        hasher.update(format!("{name:?} {:?} {size:?}", fs::read_link(&path).ok()).as_bytes());
        if found.is_file() {
            let read = File::open(&path).and_then(|mut file| io::copy(&mut file, &mut hasher));
            read.context(format_args!("read {}", path.display()))?;
        }
    }
    Ok(hasher.finish())
}

/// Builds the copy beside its place, so that half of one is never taken for the whole. It has the
/// source's modes, and without `given` its owners too.
fn duplicate(writer: &WriteAccess, from: &Path, to: &Path, given: Option<Attributes>) -> Result<()> {
    let doing = format!("copy {} to {}", from.display(), to.display());
    let yard =
        tempfile::Builder::new().prefix(".saltern-").tempdir_in(to.parent().unwrap_or(to)).context(&doing)?;
    let (draft, members) = (yard.path().join("copy"), members(from)?);
    for (name, found) in &members {
        let (from, to) = (below(from, name), below(&draft, name));
        if found.is_dir() {
            fs::create_dir(to).context(&doing)?;
        } else if found.is_symlink() {
            fs::read_link(from).and_then(|target| symlink(target, to)).context(&doing)?;
        } else if found.is_file() {
            let access = crate::host::Access::mode(0o600);
            writer.write_with(&to, access, |file| io::copy(&mut File::open(from)?, file).map(drop))?;
        } else {
            return Err(Failure::Failed(format!("cannot copy {}: it is a special file", from.display())));
        }
    }
    for (name, found) in members.iter().rev() {
        let (user, group) = (found.uid().to_string(), found.gid().to_string());
        let owner = given.unwrap_or(Attributes { user: Some(&user), group: Some(&group), mode: None });
        // Set-id bits were given for the source's owner, and go only where the owner does.
        let inherited = found.mode() & if given.is_none() { 0o7777 } else { 0o1777 };
        let mode = owner.mode.filter(|_| name.as_os_str().is_empty()).unwrap_or(inherited);
        Attributes { mode: Some(mode), ..owner }.enforce(&below(&draft, name))?;
    }
    put_in_place(&draft, to).context(&doing)
}

/// Renames over whatever is there.
fn put_in_place(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to).map_err(|error| (error.kind(), error)) {
        Err((ErrorKind::IsADirectory | ErrorKind::DirectoryNotEmpty, _)) => fs::remove_dir_all(to)?,
        Err((ErrorKind::NotADirectory, _)) => fs::remove_file(to)?,
        done => return done.map_err(|(_, error)| error),
    }
    fs::rename(from, to)
}
