//! All that the master has decided, in memory and written through to the store.
//! Memory changes only after the store has, so what is seen is always durable. The one exception is
//! what is merely noted of a node while several masters are without etcd.

mod batch;
mod documents;
mod images;
mod peers;
pub mod reboot;
mod release;
mod renumbering;
mod revisions;
#[cfg(test)]
mod tests;
pub mod upgrade;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard, OnceLock},
};

pub use documents::{Baseline, Issued, KEYS, Meta, Record, RevisionId, StoredNode, node_key, revision_key};
pub use images::{IMAGES, Images};
use parking_lot::{RwLock, RwLockReadGuard};
use peers::{Feed, peer};
use release::release_key;
pub use release::{Draft, Release};
use saltern_api::{Revision, Stage};
use saltern_model::{Digest, Handover, NodeName, Role, job::Trial};
use saltern_pillar::{
    config::{self, Config},
    inventory::{Entry, Inventory, Membership},
    node,
};
use tokio::sync::watch;

use crate::{
    Error,
    error::Result,
    keys::Keys,
    lock,
    store::{META, Store, Write},
};

pub struct State {
    pub meta: Meta,
    pub keys: Arc<Keys>,
    pub config: Arc<Config>,
    pub images: Arc<Images>,
    pub inventory: Inventory,
    /// The inventory without its plain workers: all that one node's pillar needs to know of others.
    pub core: Inventory,
    pub records: BTreeMap<NodeName, Record>,
    /// Those of the records, which every decision of the planner reads.
    pub trials: BTreeMap<NodeName, Trial>,
    by_key: BTreeMap<Digest, NodeName>,
    /// Made when first needed, since reading an RSA key is slow.
    pillar_keys: OnceLock<node::Keys>,
    pub peers: Feed,
    /// Rises whenever the table of peers changes.
    pub peers_serial: u64,
    /// The nodes with notes that the store has yet to take.
    unsaved: BTreeSet<NodeName>,
}

pub struct Ledger {
    pub store: Arc<dyn Store>,
    state: RwLock<State>,
    /// Held by the one [`Writer`].
    write_lock: Mutex<()>,
    queue: Mutex<batch::Queue>,
    peers_changed: watch::Sender<()>,
}

impl Ledger {
    pub fn load(store: Arc<dyn Store>) -> Result<Self> {
        let meta: Meta = store.require(META)?;
        let config = read_config(&*store, meta.config_in_force())?;
        let (control_plane, etcd_cluster_id) = (meta.control_plane.clone(), meta.etcd_cluster_id);
        let (pod_ranges, renumbering) = (meta.pod_ranges.clone(), meta.renumbering.clone());
        let inventory = Inventory {
            control_plane,
            etcd_cluster_id,
            pod_ranges,
            renumbering,
            is_adopted: meta.is_adopted,
            ..Inventory::default()
        };
        let mut nodes: Vec<StoredNode> = store.read_all("node/")?;
        // 0.1.0 kept the roles of a node's token, which would come back if its entry left the config.
        for entry in nodes.iter_mut().map(|node| &mut node.entry).filter(|entry| !entry.roles.is_empty()) {
            entry.granted.clone_from(&entry.roles);
        }
        let mut state = State {
            meta,
            keys: store.require(KEYS)?,
            config,
            images: store.read(IMAGES)?.unwrap_or_default(),
            core: inventory.clone(),
            inventory,
            records: BTreeMap::new(),
            trials: BTreeMap::new(),
            by_key: BTreeMap::new(),
            pillar_keys: OnceLock::new(),
            peers: Feed::new(nodes.iter().map(|node| (node.name.clone(), peer(&node.entry))).collect()),
            peers_serial: 0,
            unsaved: BTreeSet::new(),
        };
        nodes.into_iter().for_each(|node| state.insert(node));
        Ok(Self {
            store,
            state: RwLock::new(state),
            write_lock: Mutex::default(),
            queue: Mutex::default(),
            peers_changed: watch::Sender::default(),
        })
    }

    /// A reader never queues behind a writer that waits: it may be the very one that the writer waits for.
    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read_recursive()
    }

    pub fn write(&self) -> Writer<'_> {
        Writer { ledger: self, _write_lock: lock(&self.write_lock), state: Some(self.read()) }
    }

    pub fn config_text(&self, number: u64) -> Result<String> {
        config_text(&*self.store, number)
    }

    pub fn config(&self, number: u64) -> Result<Arc<Config>> {
        let in_force =
            Some(self.read()).filter(|it| it.meta.config_in_force() == number).map(|it| it.config.clone());
        in_force.map_or_else(|| read_config(&*self.store, number), Ok)
    }

    /// Tells of each change to the table of peers from now on.
    pub fn watch_peers(&self) -> watch::Receiver<()> {
        self.peers_changed.subscribe()
    }

    /// Stores what was noted while the store took nothing.
    pub fn save_notes(&self) -> Result<()> {
        let unsaved = self.read().unsaved.clone();
        for name in &unsaved {
            let mut ledger = self.write();
            if let Ok((entry, record)) = ledger.node(name) {
                let (entry, record) = (entry.clone(), record.clone());
                ledger.put_node(name, entry, record, Vec::new())?;
            }
            ledger.change(|state| state.unsaved.remove(name));
        }
        Ok(())
    }
}

fn config_text(store: &(dyn Store + 'static), number: u64) -> Result<String> {
    match number {
        0 => Ok(String::new()),
        _ => Ok(store.require::<Revision>(&revision_key(number))?.text),
    }
}

fn read_config(store: &(dyn Store + 'static), number: u64) -> Result<Arc<Config>> {
    let parsed = config::parse("the adopted cluster.yaml", &config_text(store, number)?);
    Ok(Arc::new(parsed.map_err(|error| Error::Failed(error.to_string()))?.config))
}

impl State {
    pub fn node(&self, name: &NodeName) -> Result<(&Entry, &Record)> {
        self.inventory
            .nodes
            .get(name)
            .zip(self.records.get(name))
            .ok_or_else(|| Error::UnknownNode(name.clone()))
    }

    /// The node that enrolled with this key, unless it has been shut out.
    pub fn holder_of(&self, key: Digest) -> Option<&NodeName> {
        self.by_key.get(&key)
    }

    pub fn pillar_keys(&self) -> Result<&node::Keys> {
        match self.pillar_keys.get() {
            Some(keys) => Ok(keys),
            None => self.keys.for_pillar().map(|keys| self.pillar_keys.get_or_init(|| keys)),
        }
    }

    /// The node whose pillar the cluster-wide plan is rendered with, whichever master leads.
    pub fn senior_master(&self) -> Option<&NodeName> {
        let masters = self.with_role(Role::Master).map(|(name, _)| name);
        let is_first = |name| self.meta.first_node.as_ref() == Some(name);
        masters.min_by_key(|name| {
            (!is_first(*name), self.records.get(*name).is_none_or(|it| it.stage != Stage::Joined))
        })
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = (&NodeName, &Entry)> {
        let among = if role == Role::Worker { &self.inventory } else { &self.core };
        among.nodes.iter().filter(move |(_, entry)| entry.roles.contains(&role))
    }

    /// The nodes that kubeadm has, in whole or in part, each with how far its adoption has got.
    pub fn unadopted(&self) -> impl Iterator<Item = (&NodeName, Handover)> {
        let nodes = self.inventory.nodes.iter().take_while(|_| self.meta.is_adopted);
        nodes
            .filter(|(_, entry)| entry.is_kubeadms())
            .filter_map(|(name, entry)| Some((name, entry.handover?)))
    }

    /// For a job that must reach every node.
    pub fn require_adopted(&self, job: &str) -> Result<()> {
        match self.unadopted().next() {
            Some((name, _)) => Err(Error::Usage(format!(
                "{job} must wait until every node is adopted, and {name} is not: `saltern status` says what is left"
            ))),
            None => Ok(()),
        }
    }

    fn insert(&mut self, StoredNode { name, entry, record }: StoredNode) {
        self.remove(&name);
        if entry.roles.iter().any(|role| *role != Role::Worker) || entry.etcd != Membership::default() {
            self.core.nodes.insert(name.clone(), entry.clone());
        }
        if record.stage != Stage::Revoked {
            // A node that kubeadm has may be without one.
            if record.key != Digest::default() {
                self.by_key.insert(record.key, name.clone());
            }
            if entry.handover.is_some_and(|reached| reached < Handover::Node) {
                self.core.kubeadm_nodes.insert(name.clone());
            }
        }
        self.inventory.nodes.insert(name.clone(), entry);
        self.put_record(name, record);
    }

    fn put_record(&mut self, name: NodeName, record: Record) {
        match record.trial {
            Some(trial) => self.trials.insert(name.clone(), trial),
            None => self.trials.remove(&name),
        };
        self.records.insert(name, record);
    }

    fn remove(&mut self, name: &NodeName) {
        // A revoked machine may have enrolled again, under another name.
        if let Some(record) = self.records.remove(name).filter(|it| self.by_key.get(&it.key) == Some(name)) {
            self.by_key.remove(&record.key);
        }
        self.trials.remove(name);
        self.inventory.nodes.remove(name);
        self.core.nodes.remove(name);
        self.core.kubeadm_nodes.remove(name);
    }
}

/// The sole right to change the ledger, so that a decision and its record are one step.
/// Readers go on while it waits for the store.
pub struct Writer<'a> {
    ledger: &'a Ledger,
    /// `None` only inside [`Writer::change`].
    state: Option<RwLockReadGuard<'a, State>>,
    _write_lock: MutexGuard<'a, ()>,
}

impl Deref for Writer<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.state.as_deref().expect("a writer holds the state between changes")
    }
}

impl Writer<'_> {
    pub fn update_meta(&mut self, change: impl FnOnce(&mut Meta)) -> Result<()> {
        self.update_meta_with(Vec::new(), change)
    }

    /// In one commit with `writes`.
    pub fn update_meta_with(&mut self, mut writes: Vec<Write>, change: impl FnOnce(&mut Meta)) -> Result<()> {
        let mut meta = self.meta.clone();
        change(&mut meta);
        if meta != self.meta || !writes.is_empty() {
            writes.push(Write::put(META, &meta));
            self.ledger.store.commit(&writes)?;
            self.change(|state| {
                for inventory in [&mut state.inventory, &mut state.core] {
                    inventory.pod_ranges = meta.pod_ranges.clone();
                    inventory.renumbering = meta.renumbering.clone();
                    inventory.control_plane = meta.control_plane.clone();
                    inventory.etcd_cluster_id = meta.etcd_cluster_id;
                }
                state.meta = meta;
            });
        }
        Ok(())
    }

    /// Only a rotation changes the keys.
    pub fn put_keys(&mut self, keys: Keys) -> Result<()> {
        self.ledger.store.commit(&[Write::put(KEYS, &keys)])?;
        self.change(|state| (state.keys, state.pillar_keys) = (Arc::new(keys), OnceLock::new()));
        Ok(())
    }

    pub fn update_images(&mut self, change: impl FnOnce(&mut Images)) -> Result<()> {
        let mut images = Images::clone(&self.images);
        change(&mut images);
        if images != *self.images {
            images.serial += 1;
            self.ledger.store.commit(&[Write::packed(IMAGES, &crate::store::encode(&images))])?;
            self.change(|state| state.images = Arc::new(images));
        }
        Ok(())
    }

    pub fn update_node(
        &mut self,
        name: &NodeName,
        change: impl FnOnce(&mut Entry, &mut Record),
    ) -> Result<()> {
        let (old_entry, old_record) = self.node(name)?;
        let (mut entry, mut record) = (old_entry.clone(), old_record.clone());
        change(&mut entry, &mut record);
        if (&entry, &record) == (old_entry, old_record) {
            return Ok(());
        }
        let Record { facts, condition, issued, trial, .. } = record.clone();
        let is_note =
            entry == *old_entry && record == Record { facts, condition, issued, trial, ..old_record.clone() };
        match self.put_node(name, entry, record.clone(), Vec::new()) {
            Err(Error::ReadOnly(_)) if is_note => {
                self.change(|state| {
                    state.put_record(name.clone(), record);
                    state.unsaved.insert(name.clone());
                });
                Ok(())
            }
            stored => stored,
        }
    }

    /// Stores a node, in one commit with `writes`.
    pub fn put_node(
        &mut self,
        name: &NodeName,
        entry: Entry,
        record: Record,
        mut writes: Vec<Write>,
    ) -> Result<()> {
        let stored = StoredNode { name: name.clone(), entry, record };
        writes.push(Write::put(node_key(name), &stored));
        self.ledger.store.commit(&writes)?;
        let now = Some(peer(&stored.entry));
        let is_news = self.inventory.nodes.get(name).map(peer) != now;
        self.change(|state| {
            state.insert(stored);
            if is_news {
                state.peers_serial = state.peers.change(name, now);
            }
        });
        Ok(())
    }

    /// Frees a node's name, addresses and ranges.
    pub fn forget_node(&mut self, name: &NodeName) -> Result<()> {
        self.ledger.store.commit(&[Write::delete(node_key(name)), Write::delete(release_key(name))])?;
        self.change(|state| {
            state.remove(name);
            state.peers_serial = state.peers.change(name, None);
        });
        Ok(())
    }

    /// Blocks the kubelet certificates that the machine now under `name` holds.
    pub fn block_kubelet(&mut self, name: &NodeName) -> Result<()> {
        let issued = self.node(name)?.1.issued.clone();
        self.update_meta(|meta| {
            let kubelet = issued.iter().filter(|issued| issued.profile == "kubelet");
            meta.blocked.extend(kubelet.map(|issued| (issued.fingerprint, issued.not_after)));
            meta.blocked.retain(|_, not_after| *not_after > saltern_wire::now());
        })?;
        let servers =
            self.with_role(Role::ControlPlane).map(|(server, _)| server).filter(|server| *server != name);
        for server in servers.cloned().collect::<Vec<_>>() {
            self.update_node(&server, |_, record| record.refreshes += u32::from(record.released.is_some()))?;
        }
        Ok(())
    }

    /// Changes what is in memory. Only for this long are readers kept out.
    fn change<T>(&mut self, change: impl FnOnce(&mut State) -> T) -> T {
        let serial = self.peers_serial;
        self.state = None;
        let result = change(&mut self.ledger.state.write());
        self.state = Some(self.ledger.read());
        if self.peers_serial != serial {
            self.ledger.peers_changed.send_replace(());
        }
        result
    }
}
