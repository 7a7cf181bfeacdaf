//! Finds what the host's own firewall would stop, whatever wrote it. Its tables are loaded into a model of
//! the node's network, made of namespaces, and the cluster's traffic is sent through that. So the kernel
//! is the judge, and the host's own network is not touched.

mod flows;
mod model;
pub mod rules;

use std::io;

use saltern_model::Expectation;

use self::{model::Model, rules::Table};
use crate::netlink::Netlink;

pub use flows::Kind;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blocked {
    /// Such as "the nftables table ip filter".
    pub table: String,
    pub kind: Kind,
    /// Such as "TCP port 10250 from 192.0.2.11".
    pub traffic: Vec<String>,
}

/// Tables that cannot be copied are not judged.
pub fn blocked(expected: &Expectation, tables: &[Table]) -> io::Result<Vec<Blocked>> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let netlink = Netlink::open()?;
    let (links, held) = (netlink.links()?, netlink.addresses()?);
    let link_with = |address| {
        let held = held.iter().find(|held| held.cidr.addr() == address)?;
        links.iter().find(|link| link.index == held.link && !link.loopback).map(|link| link.name.clone())
    };
    let named = tables.iter().flat_map(|table| rules::addresses(&table.text)).collect::<Vec<_>>();
    let network = flows::network(expected, link_with, &named);
    // A rule may name any of the host's links, and then does not load without it.
    let is_named = |name: &&str| tables.iter().any(|table| table.text.contains(name));
    let model =
        Model::build(&network.segments, links.iter().map(|link| link.name.as_str()).filter(is_named))?;

    // What does not pass without any rule says nothing of the rules.
    let (mut passing, _) = model.try_all(network.flows)?;
    let mut blocked: Vec<Blocked> = Vec::new();
    for table in tables {
        if let Err(error) = model.node.run(|| table.load()) {
            tracing::debug!("cannot copy {}: {error}", table.name);
            continue;
        }
        let stopped;
        (passing, stopped) = model.try_all(passing)?;
        for flow in stopped {
            match blocked.iter_mut().find(|it| it.table == table.name && it.kind == flow.kind) {
                Some(known) if known.traffic.contains(&flow.name) => {}
                Some(known) => known.traffic.push(flow.name),
                None => blocked.push(Blocked {
                    table: table.name.clone(),
                    kind: flow.kind,
                    traffic: vec![flow.name],
                }),
            }
        }
    }
    Ok(blocked)
}
