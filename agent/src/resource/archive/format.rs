//! Reads tar and zip archives, telling them apart by their first bytes.

use std::{
    cell::Cell,
    fs::File,
    io::{self, BufReader, Read, Seek},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use saltern_model::{Capped, TAR_HEADERS};

use crate::{
    error::{Context, Failure, Result},
    process::Tools,
};

const READ: &str = "read the archive";

#[derive(Debug, PartialEq)]
pub enum Kind {
    File,
    Directory,
    Symlink(PathBuf),
    HardLink(PathBuf),
}

pub struct Member {
    pub path: PathBuf,
    pub kind: Kind,
    pub mode: u32,
}

type Visit<'a> = &'a mut dyn FnMut(Member, &mut dyn Read) -> Result<()>;

pub struct Archive {
    file: File,
    magic: [u8; 4],
}

impl Archive {
    pub fn new(mut file: File, tools: &Tools) -> Result<Self> {
        let mut magic = [0; 4];
        file.read_exact_at(&mut magic, 0).context(READ)?;
        let program = match &magic {
            b"\xfd7zX" => "xz",
            [b'B', b'Z', b'h', b'1'..=b'9'] => "bzip2",
            _ => return Ok(Self { file, magic }),
        };
        let plain = tempfile::tempfile().context(READ)?;
        file.rewind().context(READ)?;
        let mut command = tools.command(program)?;
        let output =
            command.arg("-dc").stdin(file).stdout(plain.try_clone().context(READ)?).output().context(READ)?;
        if !output.status.success() {
            return Err(Failure::Failed(format!(
                "cannot {READ}: {}",
                String::from_utf8_lossy(&output.stderr)
            )));
        }
        Ok(Self { file: plain, magic })
    }

    pub fn is_zip(&self) -> bool {
        self.magic == *b"PK\x03\x04"
    }

    /// Gives each member with its bytes. Devices and pipes are passed over.
    pub fn each(&self, visit: Visit) -> Result<()> {
        (&self.file).rewind().context(READ)?;
        let file = BufReader::new(&self.file);
        match &self.magic {
            [b'P', b'K', 3, 4] => each_in_zip(file, visit),
            [0x1f, 0x8b, ..] => each_in_tar(flate2::bufread::MultiGzDecoder::new(file), visit),
            [0x28, 0xb5, 0x2f, 0xfd] => each_in_tar(zstd::Decoder::with_buffer(file).context(READ)?, visit),
            _ => each_in_tar(file, visit),
        }
    }
}

fn each_in_tar(bytes: impl Read, visit: Visit) -> Result<()> {
    use tar::EntryType::{Continuous, Directory, GNUSparse, Link, Regular, Symlink};
    let left = Cell::new(TAR_HEADERS);
    for entry in tar::Archive::new(Capped { inner: bytes, left: &left }).entries().context(READ)? {
        let mut entry = entry.context(READ)?;
        // Its bytes may be passed over on the way to the next header.
        left.set(entry.size().saturating_add(TAR_HEADERS));
        let target = entry.link_name().context(READ)?.unwrap_or_default().into_owned();
        let kind = match entry.header().entry_type() {
            Regular | Continuous | GNUSparse => Kind::File,
            Directory => Kind::Directory,
            Symlink => Kind::Symlink(target),
            Link => Kind::HardLink(target),
            _ => continue,
        };
        let (path, mode) = (entry.path().context(READ)?.into_owned(), entry.header().mode().context(READ)?);
        visit(Member { path, kind, mode }, &mut entry)?;
        if entry.header().entry_type() != GNUSparse {
            io::copy(&mut entry, &mut io::sink()).context(READ)?;
            left.set(TAR_HEADERS);
        }
    }
    Ok(())
}

fn each_in_zip(bytes: impl Read + Seek, visit: Visit) -> Result<()> {
    let mut zip = zip::ZipArchive::new(bytes).context(READ)?;
    for index in 0..zip.len() {
        let mut entry = zip.by_index(index).context(READ)?;
        let (kind, usual_mode) = if entry.is_symlink() {
            (Kind::Symlink(io::read_to_string((&mut entry).take(4096)).context(READ)?.into()), 0o777)
        } else if entry.is_dir() {
            (Kind::Directory, 0o755)
        } else {
            (Kind::File, 0o644)
        };
        let path = String::from_utf8_lossy(entry.name_raw()).into_owned().into();
        visit(Member { path, kind, mode: entry.unix_mode().unwrap_or(usual_mode) }, &mut entry)?;
    }
    Ok(())
}
