//! Decides a node's entry in the inventory: its roles, addresses and pod ranges.

mod addresses;
mod first;
pub(crate) mod pods;

use ipnet::IpNet;
use saltern_model::{Facts, NodeName, Roles};

pub use self::first::first_networks;
use crate::{
    config::Config,
    inventory::{Entry, Inventory},
    renumber,
};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unplaced {
    /// An address is missing or tentative. Newer facts may mend that.
    #[error("{0}")]
    NotYet(String),
    /// Only the operator can mend it.
    #[error("{0}")]
    Refused(String),
}

/// The entry for a new node, or for an existing one under this config and these facts.
///
/// A pinned address stays even while the facts lack it: the node's own plan waits for it.
pub fn place(
    config: &Config,
    inventory: &Inventory,
    name: &NodeName,
    granted: &Roles,
    facts: &Facts,
) -> Result<Entry, Unplaced> {
    if config.api.name.as_deref() == Some(name.as_str()) {
        return Err(Unplaced::Refused(format!("{name} is the API's name: join under another")));
    }
    let mut entry = renumber::before_placing(config, inventory, name);
    entry.roles = config.roles(name, granted).clone();
    entry.granted = entry.roles.clone();
    entry.pod_cidrs = pods::choose(config, inventory, name).map_err(Unplaced::Refused)?;
    let chooser = addresses::Chooser { config, inventory, name, facts };
    entry.addresses = chooser.control_plane(&entry)?;
    let chosen = chooser.workload_plane(&entry)?;
    let kept = renumber::still_needed(config, inventory, &entry.workload_addresses, &chosen);
    entry.workload_addresses = [chosen, kept].concat();
    Ok(entry)
}

fn is_host(net: IpNet) -> bool {
    net.prefix_len() == net.max_prefix_len()
}
