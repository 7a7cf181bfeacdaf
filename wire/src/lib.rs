//! Requests, framing, QUIC and TLS between master and agent.

pub mod certificate;
mod congestion;
pub mod dial;
pub mod frame;
pub mod https;
pub mod job;
pub mod peers;
pub mod protocol;
pub mod quic;
mod token;
mod undated;

pub use token::Token;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the connection was lost: {0}")]
    Lost(String),
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("the node's answer is over the limit of {0} MiB: have its states print less, or split them up")]
    TooMuch(usize),
    /// Only the position is given: the text may be secret.
    #[error("a message was not understood at byte {0}: the two sides may run different releases of saltern")]
    Malformed(usize),
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("cannot open a UDP socket on port {port}: {cause}")]
    Bind { port: u16, cause: std::io::Error },
    #[error(
        "no answer from {0}: check that saltern-master runs there and that no firewall drops UDP to that port"
    )]
    Silent(String),
    #[error(
        "the master at {0} belongs to another cluster, or was bootstrapped anew: its CA is not the pinned one. \
         Create a token on the master that this node should join"
    )]
    WrongMaster(String),
    #[error(transparent)]
    Refused(#[from] protocol::Refusal),
}

impl Error {
    pub fn lost(cause: impl std::error::Error + 'static) -> Self {
        Self::Lost(https::cause(&cause))
    }
}

/// Seconds since 1970.
pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs().cast_signed())
}

/// Bytes from the system's secure generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system's random generator works");
    bytes
}
