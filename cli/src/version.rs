//! What `saltern --version` says. Its first word is the release, which `upgrade --binary` reads.

use std::sync::LazyLock;

pub static TEXT: LazyLock<String> = LazyLock::new(|| {
    let (release, commit) = (env!("CARGO_PKG_VERSION"), env!("SALTERN_COMMIT"));
    format!(
        "{release} (commit {commit})
protocol {}, {}",
        saltern_wire::protocol::VERSION,
        formats()
    )
});

#[cfg(not(feature = "node"))]
fn formats() -> String {
    "client only".into()
}

#[cfg(feature = "node")]
fn formats() -> String {
    format!(
        "store format {}, agent state format {}, bundle format {}, backup format {}",
        saltern_master::STORE_FORMAT,
        saltern_agent::home::FORMAT,
        saltern_model::bundle::FORMAT,
        saltern_master::archive::FORMAT,
    )
}
