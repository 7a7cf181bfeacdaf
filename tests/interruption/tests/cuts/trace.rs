//! Records a run from outside, as a debugger would: it is stopped at each call that syncs, renames or
//! removes, and the disks are copied. While one thread is held, no other gets past its next call.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use nix::{
    libc,
    sys::{
        ptrace::{self, Options},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

use crate::tree::{Reader, Tree, Version};

/// The disks just before a call.
#[derive(Clone)]
pub struct Moment {
    pub live: Arc<Tree>,
    pub call: Call,
    /// The steps and states that have ended, a line each.
    pub marks: String,
}

#[derive(Clone)]
pub enum Call {
    SyncFile(PathBuf, Arc<Version>),
    SyncFolder(PathBuf),
    /// Of everything below this path.
    SyncDisk(PathBuf),
    Rename,
    Remove,
    /// A step or a state has ended, or the whole run.
    Boundary,
}

impl std::fmt::Display for Moment {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "after {:?}", self.marks.lines().last().unwrap_or("the start"))?;
        match &self.call {
            Call::SyncFile(path, _) | Call::SyncFolder(path) | Call::SyncDisk(path) => {
                write!(f, ", before a sync of {}", path.display())
            }
            Call::Rename => write!(f, ", before a rename"),
            Call::Remove => write!(f, ", before a removal"),
            Call::Boundary => Ok(()),
        }
    }
}

/// Runs the command, which works in `folder` once its input has ended.
pub fn record(mut command: Command, folder: &Path) -> Vec<Moment> {
    fs::write(folder.join("marks"), "").unwrap();
    let mut recorder = Recorder { folder, reader: Reader::pinning(folder.join("pins")), moments: Vec::new() };
    #[expect(clippy::zombie_processes, reason = "the loop below reaps it")]
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let main = Pid::from_raw(child.id().cast_signed());
    let options = Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_EXITKILL;
    ptrace::seize(main, options).and_then(|()| ptrace::interrupt(main)).expect("leave to trace a child");
    drop(child.stdin.take());

    let mut inside_a_call = HashSet::new();
    loop {
        let stop = waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)).unwrap();
        let (thread, signal) = match stop {
            WaitStatus::PtraceSyscall(thread) => {
                if !inside_a_call.remove(&thread) {
                    inside_a_call.insert(thread);
                    recorder.look_at(thread);
                }
                (thread, None)
            }
            WaitStatus::PtraceEvent(thread, ..) => (thread, None),
            WaitStatus::Stopped(thread, signal) => (thread, Some(signal)),
            WaitStatus::Exited(ended, _) | WaitStatus::Signaled(ended, ..) if ended == main => {
                assert_eq!(stop, WaitStatus::Exited(main, 0), "the run fails even if nothing cuts it");
                recorder.note(Call::Boundary);
                return recorder.moments;
            }
            ended => {
                inside_a_call.remove(&ended.pid().unwrap());
                continue;
            }
        };
        // The thread is gone if another has ended the process.
        let _ = ptrace::syscall(thread, signal);
    }
}

struct Recorder<'a> {
    folder: &'a Path,
    reader: Reader,
    moments: Vec<Moment>,
}

impl Recorder<'_> {
    fn look_at(&mut self, thread: Pid) -> Option<()> {
        // The call's number, then its arguments in hexadecimal.
        let said = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
        let mut words = said.split(' ');
        let number: libc::c_long = words.next()?.parse().ok()?;
        let call = match number {
            libc::SYS_fsync | libc::SYS_fdatasync | libc::SYS_syncfs => {
                let descriptor = u32::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
                self.sync(format!("/proc/{thread}/fd/{descriptor}").as_ref(), number == libc::SYS_syncfs)?
            }
            libc::SYS_renameat2 => Call::Rename,
            libc::SYS_unlinkat => Call::Remove,
            #[cfg(target_arch = "aarch64")]
            38 => Call::Rename,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rename | libc::SYS_renameat => Call::Rename,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_unlink => Call::Remove,
            _ => return None,
        };
        self.note(call);
        Some(())
    }

    fn sync(&mut self, handle: &Path, is_of_disk: bool) -> Option<Call> {
        let target = fs::read_link(handle).ok()?;
        if target == self.folder.join("marks") {
            return Some(Call::Boundary);
        }
        let path = target.strip_prefix(self.folder.join("disks")).ok()?.to_owned();
        Some(if is_of_disk {
            Call::SyncDisk(path.iter().take(1).collect())
        } else if handle.is_dir() {
            Call::SyncFolder(path)
        } else {
            Call::SyncFile(path, self.reader.file(handle).ok()?)
        })
    }

    fn note(&mut self, call: Call) {
        let live = Arc::new(self.reader.tree(&self.folder.join("disks")));
        self.moments.push(Moment {
            live,
            call,
            marks: fs::read_to_string(self.folder.join("marks")).unwrap(),
        });
    }
}
