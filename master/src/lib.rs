//! The master: store, certificate authority, enrollment and orchestration.

pub mod dns;
