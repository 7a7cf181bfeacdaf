//! The etcd client for the cluster that the ledger describes.

use saltern_model::{NodeName, action::cluster::Issuer, ports};
use saltern_pillar::node;

pub use crate::etcd::*;
use crate::{error::Result, ledger::State};

impl Etcd {
    pub fn new(state: &State) -> Result<Self> {
        Ok(Self::at(state.keys.client(Issuer::Etcd, TIMEOUT)?, voters(state)))
    }
}

/// Each voter, with the URL that it serves clients at.
pub fn voters(state: &State) -> Vec<(NodeName, String)> {
    let voters = state.core.nodes.iter().filter(|(_, entry)| node::votes(entry));
    voters.filter_map(|(name, entry)| Some((name.clone(), node::url(entry, ports::ETCD_CLIENT)?))).collect()
}
