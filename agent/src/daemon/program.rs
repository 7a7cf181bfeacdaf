//! Replacing saltern itself, and rebooting. Each waits for the run lock, so none cuts a run short.
//!
//! Nothing here is recorded: what is left to do is read from the running processes.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::Path,
    process::Command,
    sync::Arc,
    thread,
    time::Duration,
};

use saltern_model::{Digest, bundle::Blob};
use saltern_wire::protocol::{Outdated, Service};

use crate::{
    blobs,
    cancel::Cancellation,
    error::{Context, Failure, Result},
    home::Home,
    host::{Access, Host, Supplier, WriteAccess},
    process,
};

const PROGRAM: &str = "/usr/local/bin/saltern";
/// How long the run lock is kept for systemd to end this process.
const ENDING: Duration = Duration::from_secs(120);

pub fn outdated(wanted: Digest) -> Result<Outdated> {
    let installed = File::open(PROGRAM).ok().filter(|file| blobs::digest_of(file).ok() == Some(wanted));
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    let installed = installed.and_then(|file| file.metadata().ok()).map(identity);
    let mut services = Vec::new();
    for service in Service::ALL {
        let pid = systemctl(&["show", "--value", "--property=MainPID", service.unit()])?;
        let running = fs::metadata(Path::new("/proc").join(pid.trim()).join("exe")).ok().map(identity);
        // One that cannot start has not taken the program either, and must stop a second run too.
        let state = systemctl(&["show", "--value", "--property=ActiveState", service.unit()])?;
        if (running.is_some() && running != installed) || matches!(state.trim(), "activating" | "failed") {
            services.push(service);
        }
    }
    Ok(Outdated { file: installed.is_none(), services })
}

/// The program takes the place of the present one only once it has been seen to run here.
pub fn install(
    home: &Home,
    supplier: Arc<dyn Supplier>,
    blob: &Blob,
    cancellation: &Cancellation,
) -> Result<()> {
    let _run_lock = home.lock_unless(cancellation, || {})?;
    let (host, writer) =
        (Host { state_dir: home.0.clone(), node: None, peers: Arc::default() }, WriteAccess { supplier });
    let packed = blobs::obtain(&host, &writer, "saltern", blob)?;
    let draft = Path::new(PROGRAM).with_extension("new");
    writer.write_with(&draft, Access::mode(0o755), |file| packed.unpack(file))?;
    if let Err(problem) = try_out(&draft) {
        let _ = fs::remove_file(&draft);
        return Err(Failure::Failed(format!(
            "the new binary does not run on this host, so the present one stays: {problem}"
        )));
    }
    let previous = Path::new(PROGRAM).with_extension("previous");
    if Path::new(PROGRAM).exists() {
        let _ = fs::remove_file(&previous);
        fs::hard_link(PROGRAM, &previous).context(format_args!("keep {}", previous.display()))?;
    }
    fs::rename(&draft, PROGRAM).context(format_args!("replace {PROGRAM}"))
}

/// Every symbol is bound at once, so that one that this host's glibc lacks shows now.
fn try_out(binary: &Path) -> std::result::Result<(), String> {
    let mut command = Command::new(binary);
    command.arg("--version").env("LD_BIND_NOW", "1");
    match process::capture(&mut command, None, Some(Duration::from_secs(30))) {
        Ok(output) if output.code == 0 && output.stdout.starts_with("saltern ") => Ok(()),
        Ok(output) if output.code == 0 => Err("it is not saltern".into()),
        Ok(output) => Err(output.complaint()),
        Err(failure) => Err(failure.to_string()),
    }
}

pub fn restart(home: &Home, service: Service, cancellation: &Cancellation) -> Result<()> {
    if service == Service::Agent {
        return end_by(home, &["restart", "--no-block", service.unit()], cancellation);
    }
    let _run_lock = home.lock_unless(cancellation, || {})?;
    systemctl(&["restart", service.unit()]).map(drop)
}

pub fn boot_id() -> Result<String> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").context("read the boot id")?;
    Ok(id.trim().into())
}

pub fn reboot(home: &Home, cancellation: &Cancellation) -> Result<()> {
    end_by(home, &["reboot"], cancellation)
}

/// Asks systemd for something that ends this process, and lets no run begin until it has.
fn end_by(home: &Home, arguments: &[&str], cancellation: &Cancellation) -> Result<()> {
    let run_lock = home.lock_unless(cancellation, || {})?;
    systemctl(arguments)?;
    thread::spawn(move || {
        thread::sleep(ENDING);
        drop(run_lock);
    });
    Ok(())
}

fn systemctl(arguments: &[&str]) -> Result<String> {
    process::succeed(Command::new("systemctl").args(arguments), None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resource::fixture::Machine;

    #[test]
    fn only_a_saltern_that_runs_here_passes() {
        let machine = Machine::new();
        let tried = |script| {
            machine.program("new", script);
            try_out(machine.path("bin/new").as_ref())
        };
        assert_eq!(tried("echo saltern 9.0.0"), Ok(()));
        assert_eq!(tried("echo another 1.0"), Err("it is not saltern".into()));
        assert!(tried("echo GLIBC_2.99 not found >&2; exit 1").unwrap_err().contains("GLIBC_2.99"));
    }
}
