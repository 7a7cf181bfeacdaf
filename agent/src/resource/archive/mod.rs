//! `archive.extracted`. As in Salt, an archive counts as extracted if all its names are there.

mod format;

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Read, Seek, Write},
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
};

use saltern_model::{Changes, Digest, action::file::Extracted, plan::Content};

use self::format::{Archive, Kind, Member};
use super::{
    Resource, Setting, change,
    file::{absolute, attributes::Attributes, delete, look},
    source::{self, Source},
};
use crate::{
    error::{Context, Failure, Result},
    host::{Access, Host, WriteAccess},
};

pub struct Extraction<'a>(pub Extracted, pub Setting<'a>);

impl Extraction<'_> {
    fn source(&self) -> Source<'_> {
        let Extracted { source, source_hash, skip_verify, .. } = &self.0;
        Source {
            places: source.as_deref(),
            hash: source_hash.as_deref(),
            skip_verify: *skip_verify,
            ..Source::default()
        }
    }

    /// For `source_hash_update`: the file that records which archive was extracted, and what it should say.
    fn receipt(&self, host: &Host) -> Result<Option<(PathBuf, String)>> {
        let digest = match &self.1.state.content {
            _ if !self.0.source_hash_update => None,
            Content::File(body) => Some(Digest::of(&body.0).to_string()),
            _ => self.source().digest()?,
        };
        let path = host.state_dir.join("extracted").join(Digest::of(self.1.state.key()).to_string());
        Ok(digest.map(|digest| (path, digest)))
    }

    fn open(&self) -> Result<Archive> {
        let Self(_, setting) = self;
        let file = if setting.state.content == Content::None {
            self.source().open()?
        } else {
            let bytes = source::content(setting.state, None)?.unwrap_or_default();
            let mut file = tempfile::tempfile().context("make a temporary file")?;
            file.write_all(&bytes).and_then(|()| file.rewind()).context("write a temporary file")?;
            file
        };
        Archive::new(file, &setting.shared.tools)
    }

    /// A member's name below the directory: `None` if stripping leaves nothing of it.
    fn inner(&self, name: &Path) -> Result<Option<PathBuf>> {
        let count = |options: &str| {
            let count = options.trim().strip_prefix("--strip")?.trim_start_matches("-components");
            count.trim_start_matches(['=', ' ']).parse().ok()
        };
        let stripped = self.0.options.as_deref().map_or(Some(0), count);
        let stripped =
            stripped.ok_or(Failure::Failed("options may hold only --strip-components=N".into()))?;
        if name.components().any(|part| matches!(part, Component::ParentDir | Component::RootDir)) {
            return Err(Failure::Failed(format!(
                "the archive's {} would leave the directory",
                name.display()
            )));
        }
        let inner: PathBuf =
            name.components().skip(stripped).filter(|part| *part != Component::CurDir).collect();
        Ok(Some(inner).filter(|inner| !inner.as_os_str().is_empty()))
    }

    /// Reads the whole archive, so that a bad one is refused before anything is written.
    fn members(&self, archive: &Archive) -> Result<Vec<Member>> {
        const MAX_MEMBERS: usize = 1_000_000;
        const MAX_NAMES: usize = 256 << 20;
        let (mut members, mut names) = (Vec::new(), 0);
        archive.each(&mut |member, _| {
            names += member.path.as_os_str().len();
            if let Kind::Symlink(target) | Kind::HardLink(target) = &member.kind {
                names += target.as_os_str().len();
            }
            if members.len() >= MAX_MEMBERS || names > MAX_NAMES {
                return Err(Failure::Failed(format!(
                    "the archive has over {MAX_MEMBERS} members, or {} MiB of names: unpack it with cmd.run",
                    MAX_NAMES >> 20
                )));
            }
            members.extend(self.inner(&member.path)?.map(|path| Member { path, ..member }));
            Ok(())
        })?;
        let is_loose =
            |member: &Member| member.kind != Kind::Directory && member.path.components().count() == 1;
        if self.0.enforce_toplevel && (tops(&members).len() > 1 || members.iter().any(is_loose)) {
            return Err(Failure::Failed(
                "the archive is not one directory: add enforce_toplevel: False to spread it out".into(),
            ));
        }
        Ok(members)
    }

    fn owner(&self) -> Attributes<'_> {
        Attributes::new(&self.0.user, &self.0.group, None)
    }

    /// Refuses a path that goes through a link, whether the archive brought it or not.
    fn place(&self, inner: &Path) -> Result<PathBuf> {
        let mut above = inner.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty());
        match above.find(|above| self.0.name.join(above).is_symlink()) {
            Some(link) => {
                Err(Failure::Failed(format!("will not extract through the link {}", link.display())))
            }
            None => Ok(self.0.name.join(inner)),
        }
    }

    fn extract(&self, writer: &WriteAccess, member: Member, bytes: &mut dyn Read) -> Result<()> {
        let Some(inner) = self.inner(&member.path)? else { return Ok(()) };
        let path = self.place(&inner)?;
        let doing = format!("extract {}", path.display());
        self.owner().make_parent(&path, true)?;
        let is_in_the_way = |found: fs::Metadata| match member.kind {
            Kind::File => found.is_dir(),
            Kind::Directory => !found.is_dir(),
            Kind::Symlink(_) | Kind::HardLink(_) => true,
        };
        if look(&path)?.is_some_and(is_in_the_way) {
            delete(&path)?;
        }
        match &member.kind {
            Kind::Directory => self.owner().make_dirs(&path),
            Kind::Symlink(target) => symlink(target, &path).context(doing),
            Kind::HardLink(target) => {
                fs::hard_link(self.place(&self.inner(target)?.unwrap_or_default())?, &path).context(doing)
            }
            Kind::File => {
                let access = Attributes { mode: Some(member.mode & 0o777), ..self.owner() }.access(None)?;
                writer.write_with(&path, access, |file| io::copy(bytes, file).map(drop))
            }
        }
    }
}

fn tops(members: &[Member]) -> BTreeSet<Component<'_>> {
    members.iter().filter_map(|member| member.path.components().next()).collect()
}

impl Resource for Extraction<'_> {
    fn observe(&self, host: &Host) -> Result<Changes> {
        let (Self(wanted, _), root) = (self, absolute(&self.0.name)?);
        if wanted.if_missing.as_ref().is_some_and(|path| path.exists()) {
            return Ok(Changes::new());
        }
        let members = self.members(&self.open()?)?;
        let is_another =
            self.receipt(host)?.is_some_and(|(path, digest)| fs::read_to_string(path).ok() != Some(digest));
        let (mut is_due, mut changes) = (wanted.overwrite || is_another, Changes::new());
        for member in &members {
            let path = root.join(&member.path);
            match look(&path)? {
                Some(found) if found.is_dir() == (member.kind == Kind::Directory) => {
                    changes.extend(self.owner().differences(Some(&found)));
                }
                Some(_) if !wanted.force && !wanted.clean => {
                    let path = path.display();
                    return Err(Failure::Failed(format!(
                        "{path} is in the way: add force: True to replace it"
                    )));
                }
                _ => is_due = true,
            }
        }
        Ok(if is_due { change("extracted_files", members.len()) } else { changes })
    }

    fn apply(&self, host: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let (archive, extracts) = (self.open()?, found.contains_key("extracted_files"));
        let members = self.members(&archive)?;
        if extracts {
            self.owner().make_dirs(&self.0.name)?;
            for top in tops(&members).into_iter().filter(|_| self.0.clean) {
                delete(&self.0.name.join(top))?;
            }
            archive.each(&mut |member, bytes| self.extract(writer, member, bytes))?;
        }
        // Directories get their modes last: one may forbid writing in it.
        for member in members.iter().rev() {
            let mode = (extracts && member.kind == Kind::Directory).then_some(member.mode & 0o1777);
            Attributes { mode, ..self.owner() }.enforce(&self.place(&member.path)?)?;
        }
        if let Some((path, digest)) = self.receipt(host)? {
            Attributes::default().make_parent(&path, true)?;
            writer.write(&path, digest.as_bytes(), Access::mode(0o644))?;
        }
        Ok(found)
    }
}
