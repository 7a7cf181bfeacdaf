//! What `mine.get` tells other nodes about a node.

use saltern_model::{Facts, NodeName};
use saltern_states::grains;
use serde_json::Value;

use crate::inventory::Entry;

/// The node's id and grains, with no address but those that the master has pinned for it. Other nodes
/// put these in firewalls and allow lists, so a node must not be able to add one by claiming it.
pub fn entry(name: &NodeName, entry: &Entry, facts: &Facts) -> (String, Value) {
    let mut facts = Facts { nameservers: Vec::new(), ..facts.clone() };
    for interface in &mut facts.interfaces {
        interface.addresses.retain(|address| entry.holds(address.cidr.addr()));
    }
    (name.to_string(), grains(name.as_str(), &facts))
}
