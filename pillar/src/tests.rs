//! Scenarios from a file's text to an inventory. The cases that `check` answers are in the cli's tests.

mod changes;
mod placing;
mod properties;
mod reading;
mod renumbering;
mod trust;

use std::{fmt::Debug, str::FromStr};

use saltern_model::{Address, Facts, Interface, Role};

use crate::{
    config::{self, Config},
    inventory::{Entry, Inventory},
    place::{self, Unplaced},
};

const DUAL_STACK: &str = "pods: [10.233.0.0/16, 'fd00:233::/56'], services: [10.96.0.0/12, 'fd00:96::/108']";

fn config(text: &str) -> Config {
    config::parse("cluster.yaml", text).unwrap_or_else(|problems| panic!("{problems}")).config
}

fn all<T: FromStr<Err: Debug>>(text: &str) -> Vec<T> {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

/// From `eth0 192.0.2.11/24 2001:db8::11/64?, eth1 ...`, where `?` marks a tentative address.
fn facts(text: &str) -> Facts {
    let interface = |text: &str| {
        let mut words = text.split_whitespace();
        let name = words.next().unwrap().into();
        let address = |word: &str| Address {
            cidr: word.trim_end_matches('?').parse().unwrap(),
            tentative: word.ends_with('?'),
        };
        Interface { name, up: true, addresses: words.map(address).collect(), ..Interface::default() }
    };
    Facts { interfaces: text.split(',').map(interface).collect(), ..Facts::default() }
}

/// Enrolls as a master does: the first node gets every role, and chooses the networks.
fn join(config: &Config, inventory: &mut Inventory, name: &str, links: &str) -> Result<Entry, Unplaced> {
    let (name, facts) = (name.parse().unwrap(), facts(links));
    let granted = match inventory.nodes.get(&name) {
        Some(entry) => entry.granted.clone(),
        None if inventory.nodes.is_empty() => Role::ALL.into(),
        None => [Role::Worker].into(),
    };
    if inventory.nodes.is_empty() && config.networks.control_plane.is_empty() {
        inventory.control_plane = place::first_networks(config, &name, &facts)?;
    }
    let entry = place::place(config, inventory, &name, &granted, &facts)?;
    inventory.nodes.insert(name, entry.clone());
    Ok(entry)
}
