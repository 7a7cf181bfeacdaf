//! The state functions, with their typed arguments.

pub mod cluster;
