//! Finds the commit for `saltern --version`. A packager without the repository sets `SALTERN_COMMIT`.

use std::{env, process::Command};

fn git(arguments: &[&str]) -> Option<String> {
    let output =
        Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-env-changed=SALTERN_COMMIT");
    let commit = env::var("SALTERN_COMMIT").ok().or_else(|| {
        // A tree that was unpacked inside another project's repository has no commit of its own.
        git(&["ls-files", "--error-unmatch", "build.rs"])?;
        // Every move of HEAD is logged there, whichever branch it is on.
        println!("cargo::rerun-if-changed={}", git(&["rev-parse", "--git-path", "logs/HEAD"])?);
        git(&["rev-parse", "--short=12", "HEAD"])
    });
    println!("cargo::rustc-env=SALTERN_COMMIT={}", commit.as_deref().unwrap_or("unknown"));
}
