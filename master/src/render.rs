//! From the operator's trees and a node's built-in pillar to its plan.

use std::{path::Path, sync::Arc};

use saltern_model::{Facts, NodeName, Plan, Redactor, Role, Secret};
use saltern_pillar::{
    config::Config,
    inventory::Entry,
    node::{self, Fleet, Inputs},
};
use saltern_states::{Compiler, Node, Sources, Tree, grains};
use serde_json::{Value, json};

use crate::{
    Master, blocking,
    error::{Result, fail},
    ledger::{Release, State},
    standby,
    work::upgrade::Host,
};

/// The trees as they were when a job began.
#[derive(Clone)]
pub struct Renderer {
    compiler: Arc<Compiler>,
    mine: Arc<Vec<(String, Value)>>,
}

/// One node's inputs, copied out of the ledger so that rendering holds no lock.
pub struct Rendering {
    compiler: Arc<Compiler>,
    builtin: node::Pillar,
    node: Node,
}

impl Renderer {
    /// Reads `states/` and `pillar/` under `config_dir`. `nodes` is what `mine.get` sees.
    pub fn load<'a>(
        config_dir: &Path,
        nodes: impl Iterator<Item = (&'a NodeName, &'a Facts)>,
    ) -> Result<Self> {
        Ok(Self::with(trees(config_dir)?, nodes))
    }

    fn with<'a>([states, pillar]: [Tree; 2], nodes: impl Iterator<Item = (&'a NodeName, &'a Facts)>) -> Self {
        // The built-in tree never reads the mine, so without trees of the operator's it is not worth making.
        let is_read = states != Tree::default() || pillar != Tree::default();
        let mine = nodes
            .take_while(|_| is_read)
            .map(|(name, facts)| (name.to_string(), grains(name.as_str(), facts)));
        let mine = Arc::new(mine.collect());
        Self { compiler: Arc::new(Compiler::new(Sources { builtin: true, states, pillar })), mine }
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
        Rendering { compiler: self.compiler.clone(), builtin, node }
    }

    pub(crate) fn of(master: &Master) -> Result<Self> {
        let trees = trees(&master.settings.config_dir)?;
        let has_standbys = master.ledger.read().with_role(Role::Master).count() > 1;
        if has_standbys {
            standby::record_trees(&master.store, &trees)?;
        }
        let state = master.ledger.read();
        Ok(Self::with(trees, state.records.iter().map(|(name, record)| (name, &record.facts))))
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
        let (inventory, manifest) = (&state.inventory, &master.bundles.manifest(&state.meta, host)?);
        Ok(self.prepare(Inputs {
            config,
            inventory,
            keys: &state.keys.for_pillar()?,
            manifest,
            name,
            entry,
            facts,
        }))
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

    pub(crate) async fn release(self) -> Result<Release> {
        blocking(move || Ok(Release { plan: self.plan()?, profiles: self.builtin.certificates })).await
    }
}
