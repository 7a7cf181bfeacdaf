//! From the operator's trees and a node's built-in pillar to its plan.

pub(crate) mod cache;
pub(crate) mod threads;

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use saltern_model::{
    Digest, Facts, MASK, NodeName, Plan, Redactor, Secret,
    question::{Answer, Answers, Question},
};
use saltern_pillar::{
    inventory::Entry,
    node::{self, Fleet, Inputs},
};
use saltern_states::{Compiler, Inquiry, Node, Pillar, Sources, Tree, grains};
use serde_json::{Value, json};

use crate::{
    encrypted::Encrypted,
    error::Result,
    images,
    keys::Keys,
    ledger::{Images, Ledger, Release},
    store,
};

pub(crate) struct Compiled {
    trees: [Tree; 2],
    compiler: Arc<Compiler>,
    /// Whether any of the operator's files speaks of the mine. The built-in ones never do.
    reads_mine: bool,
    encrypted: Arc<Encrypted>,
}

impl Compiled {
    pub(crate) fn new(trees: [Tree; 2]) -> Arc<Self> {
        let mentions = |(_, bytes)| str::from_utf8(bytes).is_ok_and(|text| text.contains("mine"));
        let reads_mine = trees.iter().flat_map(Tree::files).any(mentions);
        let [states, pillar] = trees.clone();
        let compiler = Arc::new(Compiler::new(Sources { builtin: true, states, pillar }));
        Arc::new(Self { encrypted: Encrypted::find(&trees[1]).into(), trees, compiler, reads_mine })
    }
}

/// The trees as they were when they were read.
pub struct Renderer {
    compiled: Arc<Compiled>,
    mine: Arc<Vec<(String, Value)>>,
    /// Of this program, the trees and the mine.
    sources: Digest,
}

/// One node's inputs, copied out of the ledger so that rendering holds no lock.
pub struct Rendering {
    compiler: Arc<Compiler>,
    sources: Digest,
    builtin: node::Pillar,
    /// Without the built-in pillar, which takes longer to convert than the cache takes to answer.
    node: Node,
    /// With the architecture that the node takes of them.
    images: Option<(Arc<Images>, String)>,
    encrypted: Arc<Encrypted>,
    /// Without them, encrypted values stay unread.
    keys: Option<Arc<Keys>>,
}

impl Renderer {
    /// Reads `states/` and `pillar/` under `config_dir`. `nodes` is what `mine.get` sees.
    pub fn load<'a>(
        config_dir: &Path,
        nodes: impl Iterator<Item = (&'a NodeName, &'a Entry, &'a Facts)>,
    ) -> Result<Self> {
        Ok(Self::new(trees(config_dir)?, nodes))
    }

    /// Likewise, from the states and the pillar.
    pub fn new<'a>(
        trees: [Tree; 2],
        nodes: impl Iterator<Item = (&'a NodeName, &'a Entry, &'a Facts)>,
    ) -> Self {
        let digest = Digest::of(store::encode(&trees));
        Self::with(Compiled::new(trees), digest, nodes)
    }

    pub(crate) fn with<'a>(
        compiled: Arc<Compiled>,
        trees: Digest,
        nodes: impl Iterator<Item = (&'a NodeName, &'a Entry, &'a Facts)>,
    ) -> Self {
        let mine = nodes
            .take_while(|_| compiled.reads_mine)
            .map(|(name, entry, facts)| saltern_pillar::mine::entry(name, entry, facts));
        let mine = Arc::new(mine.collect());
        let sources = Digest::of(store::encode(&(&*cache::PROGRAM, trees, &mine)));
        Self { compiled, mine, sources }
    }

    pub fn prepare(&self, inputs: Inputs) -> Rendering {
        let builtin = node::Pillar::new(inputs);
        let node = Node {
            id: inputs.name.to_string(),
            grains: grains(inputs.name.as_str(), inputs.facts),
            secrets: builtin.secrets(inputs.config),
            on_master: true,
            mine: self.mine.clone(),
            ..Node::default()
        };
        Rendering {
            compiler: self.compiled.compiler.clone(),
            sources: self.sources,
            builtin,
            node,
            images: None,
            encrypted: self.compiled.encrypted.clone(),
            keys: None,
        }
    }

    pub(crate) fn trees(&self) -> &[Tree; 2] {
        &self.compiled.trees
    }
}

/// The answers that the node's released plan was made from. They are read once a template asks.
pub(crate) fn kept_answers(
    ledger: &Arc<Ledger>,
    name: &NodeName,
) -> impl Fn(&Question) -> Option<Answer> + use<> {
    let (ledger, name) = (ledger.clone(), name.clone());
    let kept = LazyLock::<Answers, _>::new(move || {
        ledger.release(&name).ok().flatten().map(|release| release.answers).unwrap_or_default()
    });
    move |question| kept.0.get(question).cloned()
}

/// What is in a node's files, or what its commands print, may be any secret.
pub(crate) fn without_text(question: &Question, answer: Answer) -> Answer {
    match question {
        Question::Command(_) => {
            answer.map(|it| json!({"retcode": it["retcode"], "stdout": MASK, "stderr": MASK}))
        }
        _ if question.is_for_text() => answer.map(|_| MASK.into()),
        _ => answer,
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
        let (_, pillar) = self.open()?;
        Ok((pillar.data, [pillar.secrets, self.node.secrets.clone()].concat()))
    }

    fn open(&self) -> Result<(Node, Pillar)> {
        let node = Node { builtin: Some(self.builtin.to_value()), ..self.node.clone() };
        self.open_pillar(&node).map(|pillar| (node, pillar))
    }

    fn open_pillar(&self, node: &Node) -> Result<Pillar> {
        let mut pillar = self.compiler.pillar(node)?;
        self.encrypted.open(&mut pillar, self.keys.as_deref()).map(|()| pillar)
    }

    pub(crate) fn with_keys(self, keys: Option<Arc<Keys>>) -> Self {
        Self { keys, ..self }
    }

    pub fn masked_pillar(&self) -> Result<Value> {
        let (mut data, secrets) = self.pillar()?;
        Redactor::new(&secrets).value(&mut data);
        Ok(data)
    }

    pub fn plan(&self) -> Result<Plan> {
        let (node, pillar) = self.open()?;
        let mut plan = self.compiler.highstate(&node, &pillar)?;
        if let Some((images, arch)) = self.images.as_ref().filter(|_| self.builtin.node.has_addons) {
            images::put_into(&mut plan, images, arch, &self.builtin.node.data_dirs.containerd);
        }
        Ok(plan)
    }

    /// Why the plan cannot be made or is bound to fail, if that can be told before the node has answered any template.
    pub fn problem(self) -> Option<String> {
        let inquiry = Arc::new(Inquiry::new(|_| None));
        match self.with_inquiry(inquiry.clone()).plan() {
            Ok(plan) => plan.masked().certain_failure(),
            Err(error) => inquiry.open().is_empty().then(|| error.to_string()),
        }
    }

    /// Only these of the operator's SLS.
    pub(crate) fn part(&self, sls: &[String]) -> Result<Plan> {
        let (node, pillar) = self.open()?;
        Ok(self.compiler.part(&node, &pillar, sls)?)
    }

    pub(crate) fn with_inquiry(mut self, inquiry: Arc<Inquiry>) -> Self {
        self.node.inquiry = Some(inquiry);
        self
    }

    pub(crate) fn with_images(self, images: &Arc<Images>, arch: &str) -> Self {
        Self { images: Some((images.clone(), arch.into())), ..self }
    }

    /// For a node whose facts are not known.
    pub fn suppose_grain(&mut self, name: &str, value: Value) {
        self.node.grains[name] = value;
    }

    /// The cluster-wide plan, if this is the master's node.
    pub fn cluster_plan(mut self, fleet: &Fleet) -> Result<Plan> {
        self.node.builtin.insert(self.builtin.to_value())["fleet"] = json!(fleet);
        Ok(self.compiler.cluster(&self.node, &self.open_pillar(&self.node)?)?)
    }

    pub fn masked_plan(&self) -> Result<Plan> {
        Ok(self.plan()?.masked())
    }

    pub(crate) fn name(&self) -> &NodeName {
        &self.builtin.name
    }

    pub(crate) fn into_release(self) -> Result<Release> {
        let plan = self.plan()?;
        let answers = self.node.inquiry.map(|inquiry| inquiry.answered()).unwrap_or_default();
        Ok(Release { plan, profiles: self.builtin.certificates, answers })
    }

    /// Of all that a template can see without asking the node.
    pub(crate) fn inputs(&self) -> Digest {
        let Node {
            id,
            grains,
            builtin: _,
            secrets,
            overrides,
            on_master,
            mine: _in_sources,
            inquiry: _,
            keeps_written: _,
        } = &self.node;
        let images = self.images.as_ref().map(|(images, _)| images.serial);
        Digest::of(store::encode(&(
            self.sources,
            id,
            grains,
            &self.builtin,
            secrets,
            overrides,
            on_master,
            images,
        )))
    }
}

#[cfg(test)]
mod tests {
    use saltern_pillar::{config, node::placeholder, offline};

    use super::*;

    const CONFIG: &str = "
name: demo
networks: {controlPlane: 192.0.2.0/24}
api: {vip: 192.0.2.10}
nodes:
  all: {roles: [master, control-plane, etcd, worker], addresses: 192.0.2.11}
  api: {roles: [control-plane], addresses: 192.0.2.12}
  etcd: {roles: [etcd], addresses: 192.0.2.13}
  w1: {addresses: 192.0.2.21}
  w2: {addresses: 192.0.2.22}
  w3: {addresses: 192.0.2.23, labels: {disk: ssd}, kubelet: {config: {maxPods: 50}}}
";

    #[test]
    fn a_plan_is_the_same_whichever_nodes_were_rendered_before() {
        let config = &config::parse("cluster.yaml", CONFIG).unwrap().config;
        let (inventory, keys) = (&offline::inventory(config), &placeholder::keys());
        let (manifest, blocked) = (&placeholder::manifest(config), &Default::default());
        let new = || Renderer::new(Default::default(), std::iter::empty());
        let shared = new();
        for facts in [&placeholder::facts(), &Facts { ipv6: false, cpus: 2, ..placeholder::facts() }] {
            for (name, entry) in &inventory.nodes {
                let inputs = Inputs { config, inventory, keys, manifest, name, entry, facts, blocked };
                let [reused, fresh] =
                    [&shared, &new()].map(|renderer| renderer.prepare(inputs).plan().unwrap());
                assert!(reused == fresh, "{name}");
            }
        }
    }
}
