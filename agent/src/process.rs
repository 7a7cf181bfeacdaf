//! Runs programs, with bounded output and, where asked, bounded time.

use std::{
    ffi::OsStr,
    io::{ErrorKind, Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::{
    cancel::{self, Cancellation},
    tool,
};
use crate::{
    error::{Context, Failure, Result},
    sync::lock,
};

/// Of each stream, the last so many bytes are kept.
const KEPT: usize = 256 * 1024;

/// How long to wait for output once a program has ended: a daemon that it left may hold its pipes.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Output {
    pub pid: u32,
    /// As a shell gives it: 128 and the signal, for a program that was killed.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub timed_out: bool,
    pub cancelled: bool,
}

impl Output {
    /// The end of what a failed program said.
    pub fn complaint(&self) -> String {
        let said = if self.stderr.is_empty() { &self.stdout } else { &self.stderr };
        let lines: Vec<_> = said.lines().collect();
        format!("exit status {}: {}", self.code, lines[lines.len().saturating_sub(10)..].join("\n"))
    }
}

/// Finds the system's programs.
#[derive(Debug, Clone)]
pub struct Tools {
    pub directories: Vec<PathBuf>,
}

impl Default for Tools {
    fn default() -> Self {
        Self { directories: tool::folders() }
    }
}

impl Tools {
    pub fn find(&self, program: &str) -> Option<PathBuf> {
        self.directories.iter().map(|directory| directory.join(program)).find(|path| path.is_file())
    }

    /// A command whose output does not depend on the locale.
    pub fn command(&self, program: &str) -> Result<Command> {
        let path =
            self.find(program).ok_or_else(|| Failure::Missing(format!("{program} is not installed")))?;
        let mut command = Command::new(path);
        command.env("LC_ALL", "C");
        Ok(command)
    }

    /// Runs a program whose exit status is an answer.
    pub fn ask(&self, program: &str, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Output> {
        capture(self.command(program)?.args(args), None, None)
    }

    /// Runs a program that must succeed, and returns what it printed.
    pub fn run(&self, program: &str, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        succeed(self.command(program)?.args(args), None)
    }
}

pub fn succeed(command: &mut Command, input: Option<&str>) -> Result<String> {
    let output = capture(command, input, None)?;
    if output.code != 0 {
        return Err(Failure::Failed(format!(
            "{} failed with {}",
            command.get_program().display(),
            output.complaint()
        )));
    }
    Ok(output.stdout)
}

/// Runs a command to its end. At `timeout` it is killed, with all that it started.
pub fn capture(command: &mut Command, input: Option<&str>, timeout: Option<Duration>) -> Result<Output> {
    capture_unless(command, input, timeout, &Cancellation::NEVER)
}

/// As [`capture`], and it is also killed when it is cancelled.
pub fn capture_unless(
    command: &mut Command,
    input: Option<&str>,
    timeout: Option<Duration>,
    cancellation: &Cancellation,
) -> Result<Output> {
    cancellation.check()?;
    let doing = format!("run {}", command.get_program().display());
    tool::clear_agent_environment(command).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() });
    // Any other command stays in this process's group, where Ctrl-C reaches it.
    let may_be_killed = timeout.is_some() || cancellation.is_possible();
    if may_be_killed {
        command.process_group(0);
    }
    let mut child = command.spawn().context(&doing)?;
    let pid = child.id();
    if let (Some(mut pipe), Some(input)) = (child.stdin.take(), input.map(str::to_owned)) {
        // A program is free not to read its input.
        thread::spawn(move || pipe.write_all(input.as_bytes()).ok());
    }
    let (reading, all_read) = mpsc::channel::<()>();
    let stdout = Tail::follow(child.stdout.take(), reading.clone());
    let stderr = Tail::follow(child.stderr.take(), reading);

    let (running, ended) = mpsc::channel::<()>();
    let watchdog = may_be_killed.then(|| {
        let (began, cancellation) = (Instant::now(), cancellation.clone());
        thread::spawn(move || {
            while ended.recv_timeout(cancel::POLL) == Err(mpsc::RecvTimeoutError::Timeout) {
                if cancellation.is_cancelled() || timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
                    return killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL).is_ok();
                }
            }
            false
        })
    });
    let status = child.wait().context(&doing)?;
    drop(running);
    let killed = watchdog.is_some_and(|watchdog| watchdog.join().unwrap_or(false));
    let cancelled = killed && cancellation.is_cancelled();
    all_read.recv_timeout(LINGER).ok();
    let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
    Ok(Output {
        pid,
        code,
        stdout: lock(&stdout).text(),
        stderr: lock(&stderr).text(),
        timed_out: killed && !cancelled,
        cancelled,
    })
}

#[derive(Default)]
struct Tail(Vec<u8>);

impl Tail {
    /// Reads on a thread of its own, which holds `reading` until the pipe closes.
    fn follow(pipe: Option<impl Read + Send + 'static>, reading: mpsc::Sender<()>) -> Arc<Mutex<Self>> {
        let shared = Arc::<Mutex<Self>>::default();
        let (tail, Some(mut pipe)) = (shared.clone(), pipe) else { return shared };
        thread::spawn(move || {
            let (_reading, mut chunk) = (reading, [0; 16 * 1024]);
            loop {
                let count = match pipe.read(&mut chunk) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Ok(0) | Err(_) => return,
                    Ok(count) => count,
                };
                let Self(bytes) = &mut *lock(&tail);
                if bytes.len() > 4 * KEPT {
                    bytes.drain(..bytes.len() - KEPT);
                }
                bytes.extend(&chunk[..count]);
            }
        });
        shared
    }

    /// Cut only between lines: half a secret would not be recognised and masked.
    fn text(&self) -> String {
        if self.0.len() <= KEPT {
            return String::from_utf8_lossy(&self.0).trim_end().into();
        }
        let end = String::from_utf8_lossy(&self.0[self.0.len() - KEPT..]);
        format!("[earlier output left out]\n{}", end.split_once('\n').unwrap_or_default().1).trim_end().into()
    }
}
