//! What the host had in saltern's places. Each thing is listed before it is touched, and given back
//! once saltern has left that place.

use std::{
    fmt, fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    path::{Path, PathBuf},
    sync::Mutex,
};

use serde::{Deserialize, Serialize};

use crate::{
    disk,
    error::{Context, Result},
    home::{Document, Home},
    preflight::processes::is_written_by_saltern,
    process::Tools,
    resource::file::{free_name, look, move_to},
    sync::lock,
};

/// The home of each account that saltern makes.
pub const NO_HOME: &str = "/nonexistent";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Displaced {
    /// It has been renamed. `until` is the file of saltern's whose removal lets it come back.
    File {
        path: PathBuf,
        kept_as: PathBuf,
        until: PathBuf,
    },
    /// A link that enabled the host's unit, and that disabling saltern's unit of that name removes.
    Link {
        path: PathBuf,
        target: PathBuf,
        until: PathBuf,
    },
    Directory {
        path: PathBuf,
        mode: u32,
        uid: u32,
        gid: u32,
    },
    Account {
        name: String,
        home: PathBuf,
        shell: PathBuf,
    },
}

impl Document for Vec<Displaced> {
    const FILE: &str = "displaced.json";
    const REMEDY: &str = "delete it, and rename the files that end in .before-saltern yourself after a reset";
}

impl fmt::Display for Displaced {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File { path, kept_as, .. } => write!(f, "{} (as {})", path.display(), kept_as.display()),
            Self::Link { path, .. } => write!(f, "the link {}", path.display()),
            Self::Directory { path, .. } => write!(f, "the owner and mode of {}", path.display()),
            Self::Account { name, .. } => write!(f, "the home and shell of the user {name}"),
        }
    }
}

impl Displaced {
    /// The file at `path`, unless there is none or it is saltern's, and the links that enable it as a unit.
    pub fn at(path: &Path) -> Vec<Self> {
        let found = path.symlink_metadata().ok();
        if is_written_by_saltern(path) {
            return Vec::new();
        }
        let mut all = Vec::new();
        if let (Some(units), Some(unit)) = (path.parent(), path.file_name())
            && path.extension().is_some_and(|kind| kind == "service")
        {
            let links = disk::entries(units).into_iter().map(|folder| folder.join(unit));
            all.extend(links.filter_map(|link| {
                Some(Self::Link { target: fs::read_link(&link).ok()?, path: link, until: path.into() })
            }));
        }
        let kept_as = || free_name(&path.with_added_extension("before-saltern"));
        all.extend(found.map(|_| Self::File { path: path.into(), kept_as: kept_as(), until: path.into() }));
        all
    }

    pub fn directory(path: &Path) -> Option<Self> {
        let found = fs::metadata(path).ok().filter(fs::Metadata::is_dir)?;
        Some(Self::Directory {
            path: path.into(),
            mode: found.mode() & 0o7777,
            uid: found.uid(),
            gid: found.gid(),
        })
    }

    /// Whether both are of one thing. The first is how the host had it.
    fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Directory { path, .. }, Self::Directory { path: other, .. }) => path == other,
            (Self::Account { name, .. }, Self::Account { name: other, .. }) => name == other,
            _ => self == earlier,
        }
    }

    /// `None` for an account, which saltern never leaves before a reset.
    fn place(&self) -> Option<&Path> {
        match self {
            Self::File { until, .. } | Self::Link { until, .. } => Some(until),
            Self::Directory { path, .. } => Some(path),
            Self::Account { .. } => None,
        }
    }

    /// Says what became of it, if anything. Nothing that has taken its place is replaced.
    fn give_back(&self, tools: &Tools) -> Result<Option<String>> {
        let doing = format!("give back {self}");
        match self {
            Self::File { kept_as, .. } if look(kept_as)?.is_none() => return Ok(None),
            Self::File { path, kept_as, .. } if look(path)?.is_some() => {
                return Ok(Some(format!("{} stays, since {} is taken", kept_as.display(), path.display())));
            }
            Self::File { path, kept_as, .. } => {
                move_to(kept_as, path)?;
                disk::sync_above(path).context(doing)?;
                return Ok(Some(format!("Gave back {}", path.display())));
            }
            Self::Link { path, .. } if look(path)?.is_some() => return Ok(None),
            Self::Link { path, target, .. } => disk::make_dirs(path.parent().unwrap_or(path), 0o755)
                .and_then(|()| symlink(target, path))
                .and_then(|()| disk::sync_above(path))
                .context(doing)?,
            Self::Directory { path, mode, uid, gid } => disk::make_dirs(path, 0o755)
                .and_then(|()| chown(path, Some(*uid), Some(*gid)))
                .and_then(|()| fs::set_permissions(path, PermissionsExt::from_mode(*mode)))
                .context(doing)?,
            Self::Account { name, .. } if matches!(nix::unistd::User::from_name(name), Ok(None)) => {
                return Ok(None);
            }
            Self::Account { name, home, shell } => {
                let (home, shell) =
                    (format!("--home={}", home.display()), format!("--shell={}", shell.display()));
                tools.run("usermod", [&home, &shell, name]).context(doing)?;
            }
        }
        Ok(Some(format!("Gave back {self}")))
    }
}

pub fn list(home: &Home) -> Result<Vec<Displaced>> {
    Ok(home.read()?.unwrap_or_default())
}

/// Lists the things durably, and then moves those that are files.
pub fn keep_aside(home: &Home, things: &[Displaced]) -> Result<()> {
    // The states of a run are threads. Runs take turns by the run lock.
    static WRITING: Mutex<()> = Mutex::new(());
    if things.is_empty() {
        return Ok(());
    }
    let _writing = lock(&WRITING);
    let mut listed = list(home)?;
    for thing in things {
        if !listed.iter().any(|earlier| thing.repeats(earlier)) {
            listed.push(thing.clone());
        }
    }
    home.write(&listed)?;
    for thing in things {
        if let Displaced::File { path, kept_as, .. } = thing {
            move_to(path, kept_as)?;
            disk::sync_above(path).context(format_args!("keep {} aside", path.display()))?;
        }
    }
    Ok(())
}

/// Deletes the files that were kept aside from these paths, of which there is another copy.
pub fn discard(home: &Home, is_copied: impl Fn(&Path) -> bool) -> Result<()> {
    let mut rest = Vec::new();
    for thing in list(home)? {
        match &thing {
            Displaced::File { path, kept_as, .. } if is_copied(path) => {
                if look(kept_as)?.is_some() {
                    let deleted = fs::remove_file(kept_as).and_then(|()| disk::sync_above(kept_as));
                    deleted.context(format_args!("remove {}", kept_as.display()))?;
                }
            }
            _ => rest.push(thing),
        }
    }
    home.write(&rest)
}

/// Gives back what belongs in the places that saltern has left, and says what it did. The ledger on the
/// disk must have forgotten those places, or a later run would remove what came back.
pub fn give_back(
    home: &Home,
    tools: &Tools,
    has_left: impl Fn(Option<&Path>) -> bool,
) -> Result<Vec<String>> {
    let (due, rest): (Vec<_>, Vec<_>) = list(home)?.into_iter().partition(|thing| has_left(thing.place()));
    let said = due.iter().filter_map(|thing| thing.give_back(tools).transpose()).collect::<Result<_>>()?;
    if !due.is_empty() {
        home.write(&rest)?;
    }
    Ok(said)
}
