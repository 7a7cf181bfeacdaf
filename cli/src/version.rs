//! What `saltern --version` says. Its first word is the release, which `upgrade --binary` reads.

use std::sync::LazyLock;

pub static TEXT: LazyLock<String> = LazyLock::new(|| {
    format!(
        "{} (commit {})\nprotocol {}, store format {}, agent state format {}, bundle format {}, backup format {}",
        env!("CARGO_PKG_VERSION"),
        env!("SALTERN_COMMIT"),
        saltern_wire::protocol::VERSION,
        saltern_master::STORE_FORMAT,
        saltern_agent::home::FORMAT,
        saltern_model::bundle::FORMAT,
        saltern_master::archive::FORMAT,
    )
});
