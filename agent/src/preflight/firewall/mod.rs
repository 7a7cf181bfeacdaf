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
    let build = || {
        let model =
            Model::build(&network.segments, links.iter().map(|link| link.name.as_str()).filter(is_named))?;
        // Where it fails, so do those flows without any rule.
        let _ = model.forward(&network.flows);
        io::Result::Ok(model)
    };
    let load = |model: &Model, table: &Table| {
        if let Err(error) = model.node.run(|| table.load()) {
            tracing::debug!("cannot copy {}: {error}", table.name);
        }
    };

    // What does not pass without any rule says nothing of the rules.
    let model = build()?;
    let (sound, _) = model.try_all(network.flows.clone())?;
    // One table may let through what another has marked, so they are judged together.
    tables.iter().for_each(|table| load(&model, table));
    let (_, mut passing) = model.try_all(sound)?;
    if passing.is_empty() {
        return Ok(Vec::new());
    }

    let (model, mut blocked) = (build()?, Vec::<Blocked>::new());
    for table in tables {
        load(&model, table);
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
