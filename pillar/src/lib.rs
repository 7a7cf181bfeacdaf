//! From `cluster.yaml` to each node's typed pillar. Everything here is pure.

pub mod change;
pub mod config;
pub mod inventory;
pub mod kubeadm;
pub mod mine;
pub mod node;
pub mod offline;
pub mod place;
pub mod proxy;
pub mod records;
pub mod renumber;
pub mod subnet;

/// A list as it stands in a message.
fn joined(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests;
