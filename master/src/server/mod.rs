//! What the master listens for: nodes, the operator, other masters and Prometheus.

pub mod admin;
pub mod applicants;
mod calls;
pub mod enroll;
mod handshakes;
mod knock;
pub mod metrics;
mod node;
mod operator;
pub mod quic;
pub mod standby;
mod status;
mod support;
mod trail;
mod validate;
