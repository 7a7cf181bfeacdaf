//! `archive.extracted`. As in Salt, an archive counts as extracted if all its names are there.

mod format;

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Read, Seek, Write},
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
};

use saltern_model::{
    Changes, Digest,
    action::{
        file::{ArchiveFormat, Extracted},
        normal_path,
    },
    plan::Content,
};

use self::format::{Archive, Kind, Member};
use super::{
    Resource, Setting, change,
    file::{absolute, attributes::Attributes, delete, look, walk},
    source::{self, Source},
};
use crate::{
    error::{Context, Failure, Result},
    host::{Access, Host, WriteAccess},
};

pub struct Extraction<'a>(pub Extracted, pub Setting<'a>);

impl Extraction<'_> {
    fn source(&self) -> Source<'_> {
        let Extracted { source, source_hash, source_hash_name, skip_verify, .. } = &self.0;
        Source {
            places: source.as_deref(),
            hash: source_hash.as_deref(),
            hash_name: source_hash_name.as_deref(),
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
        let archive = Archive::new(file, &setting.shared.tools)?;
        if self.0.archive_format.is_some_and(|format| (format == ArchiveFormat::Zip) != archive.is_zip()) {
            return Err(Failure::Failed(
                "the archive is not of its archive_format: correct that, or remove it".into(),
            ));
        }
        Ok(archive)
    }

    /// A member's name below the directory: `None` if stripping leaves nothing of it.
    fn inner(&self, name: &Path) -> Result<Option<PathBuf>> {
        let stripped = stripped(self.0.options.as_deref().unwrap_or_default())?;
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

    /// What gets the owner because of `enforce_ownership_on`.
    fn owned(&self) -> Result<Vec<(PathBuf, fs::Metadata)>> {
        let Some(top) = &self.0.enforce_ownership_on else { return Ok(Vec::new()) };
        if !normal_path(top).starts_with(normal_path(&self.0.name)) {
            return Err(Failure::Failed("enforce_ownership_on must be inside name".into()));
        }
        let Some(found) = look(top)? else { return Ok(Vec::new()) };
        let below = if found.is_dir() { walk(top)? } else { Vec::new() };
        Ok([(top.clone(), found)].into_iter().chain(below).collect())
    }

    fn members_owner(&self) -> Attributes<'_> {
        if self.0.enforce_ownership_on.is_some() { Attributes::default() } else { self.owner() }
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
        self.members_owner().make_parent(&path, true)?;
        let is_in_the_way = |found: fs::Metadata| match member.kind {
            Kind::File => found.is_dir(),
            Kind::Directory => !found.is_dir(),
            Kind::Symlink(_) | Kind::HardLink(_) => true,
        };
        if look(&path)?.is_some_and(is_in_the_way) {
            delete(&path)?;
        }
        match &member.kind {
            Kind::Directory => self.members_owner().make_dirs(&path),
            Kind::Symlink(target) => symlink(target, &path).context(doing),
            Kind::HardLink(target) => {
                fs::hard_link(self.place(&self.inner(target)?.unwrap_or_default())?, &path).context(doing)
            }
            Kind::File => {
                let access =
                    Attributes { mode: Some(member.mode & 0o777), ..self.members_owner() }.access(None)?;
                writer.write_with(&path, access, |file| io::copy(bytes, file).map(drop))
            }
        }
    }
}

/// How many leading names `options` drops. The letters that tar needs to unpack say nothing new.
fn stripped(options: &str) -> Result<usize> {
    let refused =
        || Failure::Failed("options may hold only --strip-components=N and the letters xvfzjJ".into());
    let (mut words, mut count) = (options.split(['=', ' ']).filter(|word| !word.is_empty()), 0);
    while let Some(word) = words.next() {
        if matches!(word, "--strip" | "--strip-components") {
            count = words.next().and_then(|number| number.parse().ok()).ok_or_else(refused)?;
        } else if !word.trim_start_matches('-').chars().all(|letter| "xvfzjJ".contains(letter)) {
            return Err(refused());
        }
    }
    Ok(count)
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
                    changes.extend(self.members_owner().differences(Some(&found)));
                }
                Some(_) if !wanted.force => {
                    let path = path.display();
                    return Err(Failure::Failed(format!(
                        "{path} is in the way: add force: True to replace it"
                    )));
                }
                _ => is_due = true,
            }
        }
        changes.extend(self.owned()?.iter().flat_map(|(_, found)| self.owner().differences(Some(found))));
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
            Attributes { mode, ..self.members_owner() }.enforce(&self.place(&member.path)?)?;
        }
        self.owned()?.iter().try_for_each(|(path, _)| self.owner().enforce(path))?;
        if let Some((path, digest)) = self.receipt(host)? {
            Attributes::default().make_parent(&path, true)?;
            writer.write(&path, digest.as_bytes(), Access::mode(0o644))?;
        }
        Ok(found)
    }
}
