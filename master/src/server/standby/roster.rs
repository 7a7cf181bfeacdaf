//! Who the masters are and where etcd is, as this master's copy has it.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use saltern_model::{Digest, NodeName, Role};
use saltern_wire::now;

use super::Identity;
use crate::{
    clients::etcd::{self, Etcd},
    error::Result,
    keys,
    ledger::Ledger,
    store::{log::Log, replicated::Replicated, seal::Seal},
};

/// Well inside the life of the certificate that the client shows etcd, and by the same clock.
const CLIENT_SECONDS: u64 = 240;

pub struct Roster {
    pub masters: BTreeMap<NodeName, Vec<SocketAddr>>,
    /// The masters that the config is about to take the role from.
    pub retiring: Vec<NodeName>,
    pub log: Arc<Log>,
    /// The digest of the key that each master enrolled with.
    keys: BTreeMap<NodeName, Digest>,
    voters: Vec<(NodeName, String)>,
    log_made: i64,
    version: u64,
    port: u16,
}

impl Roster {
    /// It reads the store, not the master's ledger, which is locked while a commit waits for etcd.
    pub fn read(store: &Replicated, port: u16) -> Result<Self> {
        Self::read_after(None, store, port)
    }

    pub fn refresh(&mut self, store: &Replicated) -> Result<()> {
        if self.version != store.version() || !self.is_log_fresh() {
            *self = Self::read_after(Some(self), store, self.port)?;
        }
        Ok(())
    }

    fn read_after(former: Option<&Self>, store: &Replicated, port: u16) -> Result<Self> {
        let (version, ledger) = (store.version(), Ledger::load(store.local.clone())?);
        let state = ledger.read();
        let voters = etcd::voters(&state);
        let (log, log_made) = match former {
            Some(former) if former.voters == voters && former.is_log_fresh() => {
                (former.log.clone(), former.log_made)
            }
            _ => {
                let etcd = Arc::new(Etcd::new(&state)?);
                (Arc::new(Log { etcd, seal: Seal::new(&state.keys.enrollment.key) }), now())
            }
        };
        let (mut masters, mut keys, mut retiring) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (name, entry) in state.with_role(Role::Master) {
            masters.insert(name.clone(), entry.addresses.iter().map(|ip| (*ip, port).into()).collect());
            keys.insert(name.clone(), state.node(name)?.1.key);
            if !state.config.roles(name, &entry.granted).contains(&Role::Master) {
                retiring.push(name.clone());
            }
        }
        Ok(Self { masters, retiring, log, keys, voters, log_made, version, port })
    }

    fn is_log_fresh(&self) -> bool {
        now().abs_diff(self.log_made) < CLIENT_SECONDS
    }

    /// Whether this machine is a master, and not merely the former holder of a master's name.
    pub fn includes(&self, identity: &Identity) -> Result<bool> {
        Ok(self.keys.get(&identity.name) == Some(&Digest::of(keys::read(&identity.certificate)?.public_key)))
    }

    pub fn has_only(&self, name: &NodeName) -> bool {
        self.masters.keys().all(|master| master == name)
    }
}
