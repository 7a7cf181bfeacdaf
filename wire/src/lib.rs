//! Requests, framing, QUIC and TLS between master and agent.

pub mod https;
