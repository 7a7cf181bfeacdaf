//! All that the master has decided, in memory and written through to the store.
//! Memory changes only after the store has, so what is seen is always durable. The one exception is
//! what is merely noted of a node while several masters are without etcd.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use ipnet::IpNet;
use saltern_model::{Digest, Facts, Generation, NodeName, Peer, Plan, Role, action::cluster::Profile};
use saltern_pillar::{
    config::{self, Config},
    inventory::{Entry, Inventory},
};
use saltern_wire::protocol::{IDENTITY_PROFILE, PeerUpdate};
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use crate::{
    Error,
    error::Result,
    pki::{Keys, leaves::Issued},
    store::{Store, Write},
};

pub const KEYS: &str = "keys";
pub const META: &str = "meta";

/// What is true of the cluster as a whole.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    pub epoch: u64,
    /// The number of the adopted config; 0 before there is one.
    pub revision: u64,
    /// An `apply` has begun, and none has reached every node since.
    pub is_rolling_out: bool,
    /// The host that ran bootstrap.
    pub first_node: Option<NodeName>,
    /// The bundle in use, by architecture.
    pub bundles: BTreeMap<String, Digest>,
    /// While one is unfinished.
    pub upgrade: Option<crate::work::upgrade::Progress>,
    pub reboot: Option<crate::work::reboot::Unfinished>,
    pub control_plane: Vec<IpNet>,
    pub etcd_cluster_id: Option<u64>,
    /// The kubelet certificates of removed machines, each with its expiry.
    pub barred: BTreeMap<Digest, i64>,
    /// The name whose records the master last wrote to the site's DNS.
    pub published_name: Option<String>,
}

/// A `cluster.yaml` as it was adopted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    pub text: String,
    pub adopted_at: i64,
}

/// What the master knows of a node besides its inventory entry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// Of the public key that it enrolled with. A certificate for any other key is not this node.
    pub key: Digest,
    pub facts: Facts,
    pub stage: Stage,
    /// The plan last released to it, and a digest of that.
    pub released: Option<(Generation, Digest)>,
    pub condition: Condition,
    /// It has a new address, of which etcd has yet to be told.
    pub has_moved: bool,
    /// Its present certificates and its earlier kubelet ones, in order of issue.
    pub issued: Vec<Issued>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Joining,
    Joined,
    /// Being removed: it has no roles left.
    Leaving,
    /// Being removed, and already shut out.
    Revoked,
}

/// How the node stood when it was last looked at.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    #[default]
    Unknown,
    Converged,
    /// With the states that differ.
    Drifted(Vec<String>),
    Waiting(String),
    Failed(String),
}

/// A plan as released, with the certificates that the node may ask for under it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Release {
    pub plan: Plan,
    pub profiles: BTreeMap<String, Profile>,
}

#[derive(Serialize, Deserialize)]
struct StoredNode {
    name: NodeName,
    entry: Entry,
    record: Record,
}

pub struct State {
    pub meta: Meta,
    pub keys: Arc<Keys>,
    pub config: Arc<Config>,
    pub inventory: Inventory,
    pub records: BTreeMap<NodeName, Record>,
    /// Rises whenever the table of peers changes.
    pub peers_serial: u64,
    /// The nodes with notes that the store has yet to take.
    unsaved: BTreeSet<NodeName>,
}

pub struct Ledger {
    pub store: Arc<dyn Store>,
    state: RwLock<State>,
    peer_updates: broadcast::Sender<Arc<PeerUpdate>>,
}

impl Ledger {
    pub fn load(store: Arc<dyn Store>) -> Result<Self> {
        let meta: Meta = store.require(META)?;
        let text = match meta.revision {
            0 => String::new(),
            number => store.require::<Revision>(&revision_key(number))?.text,
        };
        let config = config::parse("the adopted cluster.yaml", &text)
            .map_err(|e| Error::Failed(e.to_string()))?
            .config;
        let (control_plane, etcd_cluster_id) = (meta.control_plane.clone(), meta.etcd_cluster_id);
        let mut inventory = Inventory { control_plane, etcd_cluster_id, nodes: BTreeMap::new() };
        let mut records = BTreeMap::new();
        for StoredNode { name, entry, record } in store.read_all("node/")? {
            inventory.nodes.insert(name.clone(), entry);
            records.insert(name, record);
        }
        let keys = store.require(KEYS)?;
        let state = State {
            meta,
            keys,
            config: Arc::new(config),
            inventory,
            records,
            peers_serial: 0,
            unsaved: BTreeSet::new(),
        };
        Ok(Self { store, state: RwLock::new(state), peer_updates: broadcast::Sender::new(256) })
    }

    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> Writer<'_> {
        Writer { ledger: self, state: self.state.write().unwrap_or_else(PoisonError::into_inner) }
    }

    /// The whole table of peers, and every change to it from then on.
    pub fn watch_peers(&self) -> (PeerUpdate, broadcast::Receiver<Arc<PeerUpdate>>) {
        let state = self.read();
        let changed = state.inventory.nodes.iter().map(|(name, entry)| (name.clone(), peer(entry))).collect();
        (
            PeerUpdate { serial: state.peers_serial, whole: true, changed, removed: vec![] },
            self.peer_updates.subscribe(),
        )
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
            ledger.state.unsaved.remove(name);
        }
        Ok(())
    }

    /// The plan last released to a node.
    pub fn release(&self, name: &NodeName) -> Result<Option<Release>> {
        self.store.read(&release_key(name))
    }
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
        self.records
            .iter()
            .find(|(_, record)| record.key == key && record.stage != Stage::Revoked)
            .map(|(name, _)| name)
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
        self.inventory.nodes.iter().filter(move |(_, entry)| entry.roles.contains(&role))
    }
}

/// Sole access to the ledger, so that a decision and its record are one step.
pub struct Writer<'a> {
    ledger: &'a Ledger,
    state: RwLockWriteGuard<'a, State>,
}

impl Deref for Writer<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl Writer<'_> {
    pub fn update_meta(&mut self, change: impl FnOnce(&mut Meta)) -> Result<()> {
        self.update_meta_with(Vec::new(), change)
    }

    fn update_meta_with(&mut self, mut writes: Vec<Write>, change: impl FnOnce(&mut Meta)) -> Result<()> {
        let mut meta = self.meta.clone();
        change(&mut meta);
        if meta != self.meta {
            writes.push(Write::put(META, &meta));
            self.ledger.store.commit(&writes)?;
            self.state.inventory.control_plane = meta.control_plane.clone();
            self.state.inventory.etcd_cluster_id = meta.etcd_cluster_id;
            self.state.meta = meta;
        }
        Ok(())
    }

    /// Makes `config`, read from `text`, the one that all plans come from.
    pub fn adopt(&mut self, text: &str, config: Arc<Config>) -> Result<()> {
        let current = self.ledger.store.read::<Revision>(&revision_key(self.meta.revision))?;
        if current.is_some_and(|current| current.text == text) {
            return Ok(());
        }
        let number = self.meta.revision + 1;
        let revision = Revision { number, text: text.into(), adopted_at: saltern_wire::now() };
        self.update_meta_with(vec![Write::put(revision_key(number), &revision)], |meta| {
            meta.revision = number
        })?;
        self.state.config = config;
        Ok(())
    }

    /// Only a rotation changes the keys.
    pub fn put_keys(&mut self, keys: Keys) -> Result<()> {
        self.ledger.store.commit(&[Write::put(KEYS, &keys)])?;
        self.state.keys = Arc::new(keys);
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
        let Record { facts, condition, issued, .. } = record.clone();
        let is_note =
            entry == *old_entry && record == Record { facts, condition, issued, ..old_record.clone() };
        match self.put_node(name, entry, record.clone(), Vec::new()) {
            Err(Error::ReadOnly(_)) if is_note => {
                self.state.records.insert(name.clone(), record);
                self.state.unsaved.insert(name.clone());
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
        let now = peer(&stored.entry);
        self.state.records.insert(name.clone(), stored.record);
        let before = self.state.inventory.nodes.insert(name.clone(), stored.entry);
        if before.as_ref().map(peer).as_ref() != Some(&now) {
            self.announce(PeerUpdate { changed: [(name.clone(), now)].into(), ..Default::default() });
        }
        Ok(())
    }

    /// Frees a node's name, addresses and ranges.
    pub fn forget_node(&mut self, name: &NodeName) -> Result<()> {
        self.ledger.store.commit(&[Write::delete(node_key(name)), Write::delete(release_key(name))])?;
        self.state.records.remove(name);
        self.state.inventory.nodes.remove(name);
        self.announce(PeerUpdate { removed: vec![name.clone()], ..Default::default() });
        Ok(())
    }

    /// Records `release` as the node's plan. It keeps its number if it is the plan already released.
    pub fn release(&mut self, name: &NodeName, release: &Release) -> Result<Generation> {
        let write = Write::put(release_key(name), release);
        let digest = Digest::of(write.value.as_deref().unwrap_or_default());
        let (entry, record) = self.node(name)?;
        let serial = match record.released {
            Some((generation, same)) if same == digest && generation.epoch == self.meta.epoch => {
                return Ok(generation);
            }
            Some((generation, _)) => generation.serial + 1,
            None => 1,
        };
        let generation = Generation { epoch: self.meta.epoch, serial };
        let unchanged = record.released.filter(|(_, same)| *same == digest);
        let (entry, mut record) =
            (entry.clone(), Record { released: Some((generation, digest)), ..record.clone() });
        record.issued.retain(|issued| {
            issued.profile == IDENTITY_PROFILE || release.profiles.contains_key(&issued.profile)
        });
        match (self.put_node(name, entry, record, vec![write]), unchanged) {
            (Err(Error::ReadOnly(_)), Some((of_earlier_epoch, _))) => Ok(of_earlier_epoch),
            (stored, _) => stored.map(|()| generation),
        }
    }

    /// Bars the kubelet certificates that the machine now under `name` holds.
    pub fn bar(&mut self, name: &NodeName) -> Result<()> {
        let issued = self.node(name)?.1.issued.clone();
        self.update_meta(|meta| {
            let kubelet = issued.iter().filter(|issued| issued.profile == "kubelet");
            meta.barred.extend(kubelet.map(|issued| (issued.fingerprint, issued.not_after)));
            meta.barred.retain(|_, not_after| *not_after > saltern_wire::now());
        })
    }

    fn announce(&mut self, update: PeerUpdate) {
        self.state.peers_serial += 1;
        // It fails only if no agent is connected.
        let _ = self.ledger.peer_updates.send(Arc::new(PeerUpdate { serial: self.peers_serial, ..update }));
    }
}

fn peer(entry: &Entry) -> Peer {
    Peer {
        roles: entry.roles.clone(),
        addresses: entry.addresses.clone(),
        workload_addresses: entry.workload_addresses.clone(),
        pod_cidrs: entry.pod_cidrs.clone(),
    }
}

pub fn revision_key(number: u64) -> String {
    format!("config/{number:08}")
}

fn node_key(name: &NodeName) -> String {
    format!("node/{name}")
}

fn release_key(name: &NodeName) -> String {
    format!("release/{name}")
}
