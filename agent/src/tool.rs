//! The host's administration tools, found even where PATH leaves out `sbin`.

use std::{
    env,
    ffi::OsStr,
    io,
    path::PathBuf,
    process::{Command, Stdio},
};

pub fn folders() -> Vec<PathBuf> {
    let usual =
        ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).filter(|folder| folder.is_absolute()).chain(usual).collect()
}

pub fn find(name: &str) -> Option<PathBuf> {
    folders().into_iter().map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// Keeps from a program what the unit sets for the agent alone.
pub fn clear_agent_environment(command: &mut Command) -> &mut Command {
    let own =
        ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "MALLOC_ARENA_MAX", "MALLOC_MMAP_THRESHOLD_"];
    own.into_iter().fold(command, |command, name| command.env_remove(name))
}

/// Runs a tool and gives all that it printed, however much. A failure carries its complaint, in English.
pub fn run(name: &str, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> io::Result<String> {
    let missing = || io::Error::new(io::ErrorKind::NotFound, format!("{name} is not installed"));
    let program = find(name).ok_or_else(missing)?;
    let output = clear_agent_environment(&mut Command::new(program))
        .args(arguments)
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .output()?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{name} failed ({}): {}", output.status, complaint.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
