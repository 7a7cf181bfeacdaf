//! What the master listens for: nodes, the operator, other masters and Prometheus.

pub mod admin;
pub mod applicants;
pub mod enroll;
mod handshakes;
mod knock;
pub mod metrics;
mod node;
pub mod quic;
pub mod standby;
mod status;
mod support;
mod validate;
