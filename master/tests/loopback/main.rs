//! A real master on loopback, over real QUIC and its admin socket.

mod agents;
mod enrollment;
mod fixture;
mod operators;
mod plans;
mod questions;
mod reports;
mod rollback;
mod secrets;
mod strangers;
mod workers;

use std::{env, fmt::Debug, process::Command};

use saltern_wire::Error;

#[track_caller]
fn refused<T: Debug>(answer: Result<T, Error>, texts: &[&str]) {
    let message = answer.unwrap_err().to_string();
    assert!(texts.iter().all(|text| message.contains(text)), "{message}");
}

/// Runs the test of this name in a process of its own, which dies if it takes more than 512 MiB.
fn under_memory_cap(name: &str, test: impl Future<Output = ()>) {
    if env::var_os("MEMORY_IS_CAPPED").is_some() {
        return tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
    }
    let mut child = Command::new("sh");
    child.args(["-c", r#"ulimit -d 524288 && exec "$@""#, "sh"]).arg(env::current_exe().unwrap());
    let done = child.args(["--exact", name]).env("MEMORY_IS_CAPPED", "1").output().unwrap();
    let said = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    assert!(said.contains(" 1 passed"), "{}\n{said}", done.status);
}
