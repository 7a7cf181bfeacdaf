//! Runs a bundle's programs without installing them, to ask them about their flags.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::memfd::{MFdFlags, memfd_create},
    unistd::geteuid,
};
use saltern_model::Tally;

use crate::{Arch, Bundle};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT: u64 = 1 << 20;
const NOBODY: u32 = 65534;

pub struct Programs<'a> {
    bundle: &'a Bundle,
    /// The last one that was run. It is in memory, since /tmp may be full or `noexec`.
    unpacked: Option<(String, File)>,
}

impl<'a> Programs<'a> {
    pub fn new(bundle: &'a Bundle) -> Self {
        Self { bundle, unpacked: None }
    }

    /// All that the program printed, whatever its exit status. It never runs as root. This blocks.
    pub fn run(&mut self, name: &str, arguments: &[String]) -> io::Result<String> {
        let program = match self.unpacked.take().filter(|(held, _)| held == name) {
            Some((_, program)) => program,
            None => self.unpack(name)?,
        };
        let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
        self.unpacked = Some((name.to_owned(), program));

        let mut output = in_memory("output")?;
        command.arg0(name).args(arguments).env_clear().current_dir("/");
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let (mut child, began) = (command.spawn()?, Instant::now());
        while child.try_wait()?.is_none() {
            if began.elapsed() > TIMEOUT {
                child.kill().and_then(|()| child.wait())?;
                return Err(io::ErrorKind::TimedOut.into());
            }
            thread::sleep(Duration::from_millis(5));
        }
        let mut bytes = Vec::new();
        output.rewind()?;
        output.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The program in memory. It runs as `/proc/self/fd/N`.
    pub fn unpack(&self, name: &str) -> io::Result<File> {
        let manifest = self.bundle.manifest();
        if manifest.arch != Arch::HOST.to_string() {
            return Err(io::Error::other(format!("it is built for {}", manifest.arch)));
        }
        let blob = manifest.binaries.get(name).ok_or(io::ErrorKind::NotFound)?;
        let (packed, length) = self.bundle.blob(&blob.packed).ok_or(io::ErrorKind::NotFound)?;
        let program = in_memory(name)?;
        let mut tally = Tally::new(&program);
        io::copy(&mut zstd::Decoder::new(packed.take(length))?.take(blob.size), &mut tally)?;
        if tally.finish().1 != blob.digest {
            return Err(io::Error::other("its checksum is wrong"));
        }
        Ok(program)
    }
}

fn in_memory(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC)?.into())
}
