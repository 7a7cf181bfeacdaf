//! From `cluster.yaml` to each node's typed pillar. Everything here is pure.

pub mod config;
pub mod inventory;
pub mod node;
