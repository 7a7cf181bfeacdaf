//! From the operator's trees and a node's built-in pillar to its plan.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Mutex, Weak},
};

use saltern_model::{Digest, Facts, NodeName, Plan, Redactor, Role, Secret};
use saltern_pillar::{
    config::Config,
    inventory::Entry,
    node::{self, Fleet, Inputs},
};
use saltern_states::{Compiler, Node, Sources, Tree, grains};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{
    Master, blocking,
    error::{Context, Result, fail},
    ledger::{Draft, Release, State, upgrade::Host},
    lock, mirror, store,
};

/// How many plans are rendered at a time. One job gets half, so that a join need not queue behind it.
static TURNS: Semaphore = Semaphore::const_new(2 * TURNS_OF_A_JOB);
const TURNS_OF_A_JOB: usize = 4;

/// The compiler of the latest job, while that runs. Jobs that overlap parse each template once.
pub(crate) type InUse = Mutex<Weak<Compiled>>;

/// For each node, the digests of what it was last rendered from, and of the release that this gave.
pub(crate) type Rendered = Mutex<BTreeMap<NodeName, (Digest, Digest)>>;

pub(crate) struct Compiled {
    trees: [Tree; 2],
    compiler: Arc<Compiler>,
    /// Whether any of the operator's files speaks of the mine. The built-in ones never do.
    reads_mine: bool,
}

impl Compiled {
    fn new(trees: [Tree; 2]) -> Arc<Self> {
        let mentions = |(_, bytes)| str::from_utf8(bytes).is_ok_and(|text| text.contains("mine"));
        let reads_mine = trees.iter().flat_map(Tree::files).any(mentions);
        let [states, pillar] = trees.clone();
        let compiler = Arc::new(Compiler::new(Sources { builtin: true, states, pillar }));
        Arc::new(Self { trees, compiler, reads_mine })
    }
}

/// The trees as they were when a job began.
#[derive(Clone)]
pub struct Renderer {
    compiled: Arc<Compiled>,
    turns: Arc<Semaphore>,
    mine: Arc<Vec<(String, Value)>>,
    /// Of the trees and the mine.
    sources: Digest,
}

/// One node's inputs, copied out of the ledger so that rendering holds no lock.
pub struct Rendering {
    compiler: Arc<Compiler>,
    sources: Digest,
    builtin: node::Pillar,
    node: Node,
}

impl Renderer {
    /// Reads `states/` and `pillar/` under `config_dir`. `nodes` is what `mine.get` sees.
    pub fn load<'a>(
        config_dir: &Path,
        nodes: impl Iterator<Item = (&'a NodeName, &'a Entry, &'a Facts)>,
    ) -> Result<Self> {
        Ok(Self::with(Compiled::new(trees(config_dir)?), nodes))
    }

    fn with<'a>(
        compiled: Arc<Compiled>,
        nodes: impl Iterator<Item = (&'a NodeName, &'a Entry, &'a Facts)>,
    ) -> Self {
        let mine = nodes
            .take_while(|_| compiled.reads_mine)
            .map(|(name, entry, facts)| saltern_pillar::mine::entry(name, entry, facts));
        let mine = Arc::new(mine.collect());
        let sources = Digest::of(store::encode(&(&compiled.trees, &mine)));
        Self { compiled, turns: Arc::new(Semaphore::new(TURNS_OF_A_JOB)), mine, sources }
    }

    pub fn prepare(&self, inputs: Inputs) -> Rendering {
        let builtin = node::Pillar::new(inputs);
        let node = Node {
            id: inputs.name.to_string(),
            grains: grains(inputs.name.as_str(), inputs.facts),
            builtin: Some(builtin.to_value()),
            secrets: builtin.secrets(inputs.config),
            on_master: true,
            mine: self.mine.clone(),
            ..Node::default()
        };
        Rendering { compiler: self.compiled.compiler.clone(), sources: self.sources, builtin, node }
    }

    pub(crate) fn of(master: &Master) -> Result<Self> {
        let trees = trees(&master.settings.config_dir)?;
        let has_standbys = master.ledger.read().with_role(Role::Master).count() > 1;
        if has_standbys {
            mirror::record_trees(&master.store, &trees)?;
        }
        let in_use = lock(&master.compiled).upgrade().filter(|compiled| compiled.trees == trees);
        let compiled = in_use.unwrap_or_else(|| Compiled::new(trees));
        *lock(&master.compiled) = Arc::downgrade(&compiled);
        let state = master.ledger.read();
        let nodes = state.inventory.nodes.iter().zip(state.records.values());
        Ok(Self::with(compiled, nodes.map(|((name, entry), record)| (name, entry, &record.facts))))
    }

    /// A node as the ledger has it.
    pub(crate) fn current(&self, master: &Master, name: &NodeName) -> Result<Rendering> {
        let state = master.ledger.read();
        let (entry, record) = state.node(name)?;
        self.supposing(master, &state, &state.config, name, entry, &record.facts)
    }

    /// A node as it would be with this config, entry and facts.
    pub(crate) fn supposing(
        &self,
        master: &Master,
        state: &State,
        config: &Config,
        name: &NodeName,
        entry: &Entry,
        facts: &Facts,
    ) -> Result<Rendering> {
        let host = Host { name, arch: &facts.arch, roles: &entry.roles };
        let (inventory, manifest) = (&state.core, &master.bundles.manifest(&state.meta, host)?);
        Ok(self.prepare(Inputs {
            config,
            inventory,
            keys: state.pillar_keys()?,
            manifest,
            name,
            entry,
            facts,
            barred: &state.meta.barred,
        }))
    }

    /// Renders in its turn. Only then is `prepare` called, so that a queue of nodes takes no memory.
    /// Rendering is pure: if nothing has changed that went into the node's release, that is read back.
    pub(crate) async fn release(
        &self,
        master: &Master,
        prepare: impl FnOnce() -> Result<Rendering>,
    ) -> Result<(Release, Draft)> {
        let _of_the_job = self.turns.acquire().await.context("wait to render")?;
        let _of_all = TURNS.acquire().await.context("wait to render")?;
        let rendering = prepare()?;
        let (name, inputs) = (rendering.builtin.name.clone(), rendering.inputs());
        let known =
            lock(&master.rendered).get(&name).filter(|(from, _)| *from == inputs).map(|(_, gave)| *gave);
        let ledger = master.ledger.clone();
        let drafted = blocking(move || {
            let held =
                known.and_then(|_| ledger.release(&rendering.builtin.name).ok()?).map(Release::drafted);
            match held.filter(|(_, draft)| Some(draft.digest) == known) {
                Some(held) => Ok(held),
                None => rendering.into_release().map(Release::drafted),
            }
        })
        .await?;
        lock(&master.rendered).insert(name, (inputs, drafted.1.digest));
        Ok(drafted)
    }

    /// The cluster-wide plan, which is rendered with the pillar of a master's node.
    pub(crate) async fn cluster(&self, master: &Master, proposed: Option<&Config>) -> Result<Plan> {
        let (rendering, fleet) = {
            let state = master.ledger.read();
            let config = proposed.unwrap_or(&state.config);
            let Some(name) = state.senior_master() else { fail!("bootstrap has not begun") };
            let (entry, record) = state.node(name)?;
            let rendering = self.supposing(master, &state, config, name, entry, &record.facts)?;
            let fleet = Fleet::new(config, &state.inventory, state.meta.barred.keys().copied().collect());
            (rendering, fleet)
        };
        blocking(move || rendering.cluster_plan(&fleet)).await
    }
}

/// The operator's `states/` and `pillar/`.
pub(crate) fn trees(config_dir: &Path) -> Result<[Tree; 2]> {
    Ok([Tree::load(&config_dir.join("states"))?, Tree::load(&config_dir.join("pillar"))?])
}

impl Rendering {
    pub fn grains(&self) -> &Value {
        &self.node.grains
    }

    /// The whole pillar, and the secrets in it.
    pub fn pillar(&self) -> Result<(Value, Vec<Secret>)> {
        let pillar = self.compiler.pillar(&self.node)?;
        Ok((pillar.data, [pillar.secrets, self.node.secrets.clone()].concat()))
    }

    pub fn masked_pillar(&self) -> Result<Value> {
        let (mut data, secrets) = self.pillar()?;
        Redactor::new(&secrets).value(&mut data);
        Ok(data)
    }

    pub fn plan(&self) -> Result<Plan> {
        Ok(self.compiler.highstate(&self.node, &self.compiler.pillar(&self.node)?)?)
    }

    /// For a node whose facts are not known.
    pub fn suppose_grain(&mut self, name: &str, value: Value) {
        self.node.grains[name] = value;
    }

    /// The cluster-wide plan, if this is the master's node.
    pub fn cluster_plan(mut self, fleet: &Fleet) -> Result<Plan> {
        self.node.builtin.get_or_insert_default()["fleet"] = json!(fleet);
        Ok(self.compiler.cluster(&self.node, &self.compiler.pillar(&self.node)?)?)
    }

    pub fn masked_plan(&self) -> Result<Plan> {
        Ok(self.plan()?.masked())
    }

    fn into_release(self) -> Result<Release> {
        Ok(Release { plan: self.plan()?, profiles: self.builtin.certificates })
    }

    /// Of all that a template can see.
    fn inputs(&self) -> Digest {
        let Node { id, grains, builtin, secrets, overrides, on_master, mine: _in_sources } = &self.node;
        Digest::of(store::encode(&(self.sources, id, grains, builtin, secrets, overrides, on_master)))
    }
}
