//! nftables, through `nft`.

use std::io;

use crate::tool;

/// Commits a script as one transaction.
pub fn load(script: &str) -> io::Result<()> {
    // Some versions of nft refuse a pipe.
    let file = tempfile::NamedTempFile::with_prefix_in("saltern-nft-", "/run")?;
    std::fs::write(&file, script)?;
    tool::run("nft", [std::ffi::OsStr::new("--file"), file.path().as_os_str()]).map(drop)
}

/// A table such as `inet saltern`, without its counters; none if it is not there.
pub fn list(table: &str) -> io::Result<Option<String>> {
    match tool::run("nft", ["--stateless", "list", "table"].into_iter().chain(table.split(' '))) {
        Err(error) if error.to_string().contains("No such file or directory") => Ok(None),
        listed => listed.map(Some),
    }
}
