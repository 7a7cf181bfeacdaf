//! nftables, through `nft`.

use std::io;

use crate::tool;

/// Commits a script as one transaction.
pub fn load(script: &str) -> io::Result<()> {
    run(&[], script)
}

/// Has the kernel take a script, and commits nothing.
pub fn check(script: &str) -> io::Result<()> {
    run(&["--check"], script)
}

fn run(options: &[&str], script: &str) -> io::Result<()> {
    // Some versions of nft refuse a pipe.
    let file = tempfile::NamedTempFile::with_prefix_in("saltern-nft-", "/run")?;
    std::fs::write(&file, script)?;
    let options = options.iter().chain(&["--file"]).map(std::ffi::OsStr::new);
    tool::run("nft", options.chain([file.path().as_os_str()])).map(drop)
}

/// A table such as `inet saltern`, without its counters; none if it is not there.
pub fn list(table: &str) -> io::Result<Option<String>> {
    match tool::run("nft", ["--stateless", "list", "table"].into_iter().chain(table.split(' '))) {
        Err(error) if error.to_string().contains("No such file or directory") => Ok(None),
        listed => listed.map(Some),
    }
}
