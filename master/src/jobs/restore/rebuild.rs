//! Making a blank machine the master of the cluster in a backup. No master runs yet.
//!
//! Everything is decided on a store in memory. That reaches the disk last, and whole: until it has,
//! the machine is still blank.

mod bundles;

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder},
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use self::bundles::Chosen;
use futures::future::join_all;
use saltern_api::{Revision, Source, Stage};
use saltern_bundle::Bundle;
use saltern_model::{Digest, Facts, NodeName, Role, ports};
use saltern_pillar::{change, config::Config, inventory::Entry, place::place};
use saltern_wire::quic;

use super::{
    restoration::{Restoration, SNAPSHOT, has_quorum},
    witnesses,
};
use crate::{
    Error,
    archive::{self, Archive, Identities},
    bundles::Bundles,
    clients::etcd::Etcd,
    error::{Context, Result, fail, refuse},
    images::ImageFiles,
    ledger::{Ledger, Meta, Record, State},
    lock,
    store::{Sqlite, Store, Write},
    store_path,
};

/// Holds the id of the backup that the store beside it began as.
const ORIGIN: &str = "restored-from";
const PROBE: Duration = Duration::from_secs(3);

pub struct Rebuild<'a> {
    archive: &'a Archive,
    ledger: Ledger,
    facts: &'a Facts,
    /// The lost master whose place this machine takes.
    pub name: NodeName,
    pub entry: Entry,
}

impl<'a> Rebuild<'a> {
    /// `config`, read from `text`, is the backup's or one that the operator has changed.
    pub fn new(
        archive: &'a Archive,
        text: &str,
        config: Config,
        name: Option<NodeName>,
        facts: &'a Facts,
    ) -> Result<Self> {
        let mut documents = archive.contents.store.clone();
        // A token or an operator may have been revoked since, and what is local was the lost machine's.
        documents
            .retain(|key, _| !["token/", "operator/", "local/"].iter().any(|gone| key.starts_with(gone)));
        let ledger = Ledger::load(Arc::new(Memory(Mutex::new(documents))))?;
        let (name, entry) = {
            let mut writer = ledger.write();
            let name = choose_name(&writer, name, facts)?;
            let entry = place_here(&writer, &config, &name, facts)?;
            let trees = writer.meta.proved.map(|proved| proved.trees);
            let revision =
                Revision { text: text.into(), source: Source::Restore, trees, ..Revision::default() };
            writer.adopt(revision, Arc::new(config), false)?;
            (name, entry)
        };
        Ok(Self { archive, ledger, facts, name, entry })
    }

    /// The id of the backup, if an earlier run got as far as the store.
    pub fn installed(state_dir: &Path) -> Option<Digest> {
        fs::read_to_string(state_dir.join(ORIGIN))
            .ok()?
            .parse()
            .ok()
            .filter(|_| store_path(state_dir).exists())
    }

    /// Refuses to make a second cluster beside one that still works.
    pub async fn check_alone(&self) -> Result<()> {
        let (etcd, ca, masters) = {
            let state = self.ledger.read();
            let addresses = state.with_role(Role::Master).flat_map(|(_, entry)| &entry.addresses);
            let elsewhere = addresses.filter(|address| self.facts.interface_with(**address).is_none());
            let masters: Vec<_> = elsewhere.map(|address| SocketAddr::new(*address, ports::MASTER)).collect();
            (Etcd::new(&state)?, state.keys.fingerprint()?, masters)
        };
        let (master, has_quorum) =
            tokio::join!(tokio::time::timeout(PROBE, quic::connect(&masters, ca, None)), has_quorum(&etcd));
        if let Ok(Ok(master)) = master {
            fail!(
                "this cluster's master still runs, at {}. If etcd has lost its quorum, run `saltern restore \
                 --from-member NODE` there. To go back to the backup, switch off or reset that node first",
                master.remote_address().ip()
            );
        }
        if has_quorum {
            fail!(
                "this cluster's etcd still has a quorum, and a second one must not start beside it. To go back \
                 to the backup, and lose all changes since, run `systemctl stop etcd` on its members first"
            );
        }
        match self.running_members().await.join(", ") {
            running if running.is_empty() => Ok(()),
            running => fail!(
                "etcd still runs on {running}, which cannot find a master at this host's address, and could form a \
                 second cluster: run `systemctl disable --now etcd` there first"
            ),
        }
    }

    /// The former members that run, and that this master could not stop: they look for it elsewhere.
    async fn running_members(&self) -> Vec<String> {
        let members: Vec<_> = {
            let state = self.ledger.read();
            if self.has_former_address(&state) {
                return Vec::new();
            }
            let members = state.with_role(Role::Etcd);
            members.filter_map(|(name, entry)| Some((name.to_string(), *entry.addresses.first()?))).collect()
        };
        // A member that has started with no quorum answers no client, but does listen for its peers.
        let listens = |(name, address)| async move {
            let connecting = tokio::net::TcpStream::connect((address, ports::ETCD_PEER));
            tokio::time::timeout(PROBE, connecting).await.ok()?.ok().map(|_| name)
        };
        join_all(members.into_iter().map(listens)).await.into_iter().flatten().collect()
    }

    pub fn choose_bundles(&self, given: Vec<Bundle>) -> Result<Chosen> {
        Chosen::new(&self.archive.contents.about, &self.facts.arch, given)
    }

    /// What the restore does, for the operator.
    pub fn outline(&self) -> Vec<String> {
        let (state, name) = (self.ledger.read(), &self.name);
        let mut lines = vec![format!("This host takes the place of {name}, as etcd's only member.")];
        lines.push(match self.has_former_address(&state) {
            true => "It has the former address, so the surviving nodes reconnect by themselves.".into(),
            false => {
                "It has a new address, which each surviving node must be told: the command comes at the end."
                    .into()
            }
        });
        for arch in state.meta.bundles.keys().filter(|arch| **arch != self.facts.arch) {
            lines.push(format!(
                "The {arch} nodes need their bundle again: give it to `saltern apply --bundle`."
            ));
        }
        if state.meta.upgrade.is_some() {
            lines.push(
                "Each node gets the versions that it had in the unfinished upgrade. Afterwards, finish that with \
                 `saltern upgrade --bundle`."
                    .into(),
            );
        }
        if state.meta.reboot.is_some() {
            lines.push(
                "The reboot that was under way does not go on, and may have left a node cordoned.".into(),
            );
        }
        if self.archive.contents.store.keys().any(|key| key.starts_with("operator/")) {
            lines.push(
                "Some operators may have been removed since, so none is let in: add them again.".into(),
            );
        }
        lines.extend(witnesses::warning(&state, name));
        lines
    }

    fn has_former_address(&self, state: &State) -> bool {
        let former = state.inventory.nodes.get(&self.name);
        former.is_some_and(|former| former.addresses.iter().any(|address| self.entry.holds(*address)))
    }

    /// `key` is the digest of this machine's public key.
    pub fn install(
        &self,
        state_dir: &Path,
        identities: &Identities,
        bundles: &Chosen,
        key: Digest,
    ) -> Result<()> {
        let doing = &format!("write in {}", state_dir.display());
        DirBuilder::new().recursive(true).mode(0o700).create(state_dir).context(doing)?;
        for bundle in &bundles.given {
            Bundles::new(state_dir).import(bundle.path())?;
        }

        let mut snapshot = fs::File::create(state_dir.join(SNAPSHOT)).context(doing)?;
        let images = ImageFiles::new(state_dir);
        if archive::read_with_images(&self.archive.path, identities, &mut snapshot, Some(&images))?.id
            != self.archive.id
        {
            fail!("{} changed while it was being read: run this again", self.archive.path.display());
        }
        snapshot.sync_all().context(doing)?;
        fs::write(state_dir.join(ORIGIN), self.archive.id.to_string())
            .and_then(|()| fs::File::open(state_dir.join(ORIGIN))?.sync_all())
            .context(doing)?;

        self.take_over(bundles, key)?;
        let documents = self.ledger.store.list("")?.into_iter();
        let writes: Vec<_> = documents.map(|(key, value)| Write { key, value: Some(value) }).collect();
        Sqlite::create(&store_path(state_dir), &writes)
    }

    fn take_over(&self, bundles: &Chosen, key: Digest) -> Result<()> {
        let (mut writer, name) = (self.ledger.write(), &self.name);
        let mut restored = bundles.put_in(&writer.meta)?;
        restored.pod_ranges.highest_first ^= true;
        // A reboot that was under way must not go on by itself.
        writer
            .update_meta(|meta| *meta = Meta { first_node: Some(name.clone()), reboot: None, ..restored })?;
        // The lost machine's certificates and plan are not this one's.
        writer.block_kubelet(name)?;
        writer.forget_node(name)?;
        let record = Record { key, facts: self.facts.clone(), stage: Stage::Joined, ..Default::default() };
        writer.put_node(name, self.entry.clone(), record, Vec::new())?;
        drop(writer);
        witnesses::begin(&self.ledger, name, self.archive.contents.about.made_at)?;
        Restoration::begin(&self.ledger, name, Some(self.archive.id))
    }
}

/// The given master, else the one that had this host's address or name, else the first.
fn choose_name(state: &State, given: Option<NodeName>, facts: &Facts) -> Result<NodeName> {
    let masters = || state.with_role(Role::Master);
    let is_here =
        |entry: &Entry| entry.addresses.iter().any(|address| facts.interface_with(*address).is_some());
    let found = masters().find(|(_, entry)| is_here(entry));
    let found = found.or_else(|| masters().find(|(name, _)| name.as_str() == facts.hostname));
    let chosen =
        given.or_else(|| found.map(|(name, _)| name.clone())).or_else(|| state.meta.first_node.clone());
    chosen.filter(|chosen| masters().any(|(name, _)| name == chosen)).ok_or_else(|| {
        let names: Vec<_> = masters().map(|(name, _)| name.as_str()).collect();
        Error::Usage(format!("--name must be one of the backup's masters: {}", names.join(", ")))
    })
}

/// The lost node's roles and pod ranges, with those of its addresses that this host has, or new ones.
fn place_here(state: &State, config: &Config, name: &NodeName, facts: &Facts) -> Result<Entry> {
    let mut former = Entry { etcd: Default::default(), ..state.node(name)?.0.clone() };
    for addresses in [&mut former.addresses, &mut former.workload_addresses] {
        if addresses.iter().any(|address| facts.interface_with(*address).is_none()) {
            addresses.clear();
        }
    }
    let mut inventory = state.inventory.clone();
    inventory.nodes.insert(name.clone(), former.clone());
    if *config != *state.config {
        change::check(&state.config, config, &inventory)
            .map_err(|reasons| Error::Usage(reasons.join("\n")))?;
    }
    let entry = place(config, &inventory, name, &former.granted, facts).map_err(|reason| {
        Error::Usage(format!(
            "this host cannot take the place of {name}: {reason}. Give it {name}'s former address, or pass a \
             changed cluster.yaml with --config"
        ))
    })?;
    if ![Role::Master, Role::ControlPlane, Role::Etcd].iter().all(|role| entry.roles.contains(role)) {
        refuse!(
            "{name} needs the roles master, control-plane and etcd to bring the cluster back: pass a cluster.yaml \
             that gives it those with --config"
        );
    }
    Ok(entry)
}

struct Memory(Mutex<BTreeMap<String, Vec<u8>>>);

impl Store for Memory {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(lock(&self.0).get(key).cloned())
    }

    fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let documents = lock(&self.0);
        let found = documents.iter().filter(|(key, _)| key.starts_with(prefix));
        Ok(found.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn commit(&self, writes: &[Write]) -> Result<()> {
        let mut documents = lock(&self.0);
        for Write { key, value } in writes {
            match value {
                Some(value) => documents.insert(key.clone(), value.clone()),
                None => documents.remove(key),
            };
        }
        Ok(())
    }
}
