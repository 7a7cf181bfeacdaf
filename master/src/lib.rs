//! The master: store, certificate authority, enrollment and orchestration.
