//! A revision is a config with the operator's trees, taken once and kept in the store.
//!
//! The trees that an `apply` brings are put on the disk, so that editing in place goes on from them.
//! Only a rollout reads the trees from the disk. Every other job renders each node from the revision that
//! the node has, so none can spread a config that failed or a tree that is half edited.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::RwLock;
use saltern_api::Stage;
use saltern_model::{Digest, Facts, Handover, NodeName, Plan, Role, bundle::Manifest};
use saltern_pillar::{
    config::Config,
    inventory::{Entry, Inventory},
    node::{self, Fleet, Inputs, placeholder},
};
use saltern_states::{Inquiry, Tree};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    Error, blocking,
    bundles::Bundles,
    clients::agents,
    error::{Context, Result, fail, refuse},
    ledger::{Draft, Ledger, Release, RevisionId, State, upgrade::Host},
    lock, mirror,
    render::{
        self, Compiled, Renderer, Rendering,
        cache::{Cache, Rendered},
    },
    store::{self, Write},
};

/// How many plans are rendered at a time. One revision gets half, so that a join need not queue behind it.
static RENDERING: Semaphore = Semaphore::const_new(2 * AT_ONCE);
const AT_ONCE: usize = 4;
/// Trees that no node has yet may be those of a rollout under way.
const LATEST_KEPT: usize = 3;
/// How many of the latest revisions keep their trees, to be gone back to.
pub const HISTORY: u64 = 30;

pub struct Revisions {
    ledger: Arc<Ledger>,
    bundles: Arc<Bundles>,
    config_dir: PathBuf,
    /// Nobody reads the trees on the disk while they are being replaced.
    disk: RwLock<()>,
    /// How often they have been.
    installs: AtomicU64,
    /// By the digest of their trees, while some job uses them. Jobs that overlap parse each template once.
    compiled: Mutex<BTreeMap<Digest, Weak<Compiled>>>,
    rendered: Cache,
}

pub struct Revision {
    pub id: RevisionId,
    pub config: Arc<Config>,
    /// In a preview, stands in for the bundle of its architecture.
    pub bundle: Option<Manifest>,
    /// In a preview of a renumbering, stands in for the core of the inventory.
    pub core: Option<Inventory>,
    /// Its templates get placeholders for the keys and for encrypted values.
    hides_secrets: bool,
    renderer: Renderer,
    rendering: Semaphore,
}

impl Revision {
    pub fn trees(&self) -> &[Tree; 2] {
        self.renderer.trees()
    }

    /// For what a read-only operator is shown. No plan from it may be released.
    pub fn without_secrets(self) -> Self {
        Self { hides_secrets: true, ..self }
    }
}

impl Revisions {
    pub fn new(ledger: Arc<Ledger>, bundles: Arc<Bundles>, config_dir: PathBuf, state_dir: &Path) -> Self {
        let (disk, installs, compiled) = Default::default();
        let rendered = Cache::open(state_dir, |name| ledger.read().records.contains_key(name));
        Self { ledger, bundles, config_dir, disk, installs, compiled, rendered }
    }

    /// The config in force with the trees as they are on the disk.
    pub fn on_disk(&self) -> Result<Revision> {
        self.with_trees(self.trees_on_disk()?)
    }

    pub fn trees_on_disk(&self) -> Result<[Tree; 2]> {
        self.install()?;
        let _reading = self.disk.read();
        render::trees(&self.config_dir)
    }

    /// Puts the files of the revision in force on the disk, if that is due. Gives where edits were moved.
    pub fn install(&self) -> Result<Vec<PathBuf>> {
        let is_due = || self.ledger.read().meta.is_installing;
        let Some(_writing) = is_due().then(|| self.disk.write()).filter(|_| is_due()) else {
            return Ok(Vec::new());
        };
        let (store, revision) = (&*self.ledger.store, self.ledger.revision_in_force()?);
        self.installs.fetch_add(1, Ordering::AcqRel);
        let mut moved = Vec::from_iter(mirror::replace_config(store, &self.config_dir, &revision.text)?);
        let finish = |moved: &mut Vec<PathBuf>| {
            if let Some(trees) = revision.trees {
                moved.extend(mirror::replace_trees(
                    store,
                    &self.config_dir,
                    &self.stored(trees)?,
                    self.has_standbys(),
                )?);
            }
            self.ledger.write().update_meta(|meta| meta.is_installing = false)
        };
        match finish(&mut moved) {
            // The disk is right, and the store is told once it takes writes.
            Ok(()) | Err(Error::ReadOnly(_)) => Ok(moved),
            Err(error) => Err(error),
        }
    }

    /// Changes whenever an `apply` replaces the trees on the disk.
    pub fn installs(&self) -> u64 {
        self.installs.load(Ordering::Acquire)
    }

    /// Makes the config on the disk the one in force. Gives where an edit was moved.
    pub fn install_config(&self) -> Result<Option<PathBuf>> {
        mirror::replace_config(&*self.ledger.store, &self.config_dir, &self.ledger.revision_in_force()?.text)
    }

    /// For a config that the master has changed by itself, on a disk whose file it keeps.
    pub fn refresh_config_file(&self) {
        let store = &*self.ledger.store;
        if mirror::keeps_config(store).unwrap_or_default()
            && let Err(error) = mirror::mirror_config(store, &self.config_dir, false)
        {
            tracing::warn!("{error}");
        }
    }

    /// The config in force with these trees.
    pub fn with_trees(&self, trees: [Tree; 2]) -> Result<Revision> {
        let (number, config) = {
            let state = self.ledger.read();
            (state.meta.config_in_force(), state.config.clone())
        };
        let id = self.identify(number, Digest::of(store::encode(&trees)))?;
        self.assemble(id, config, || Ok(trees))
    }

    /// A tree that has gone is no order to delete what it made.
    pub fn check_complete(&self, trees: &[Tree; 2], is_on_disk: bool) -> Result<()> {
        let has_top = |tree: &Tree| tree.files().any(|(path, _)| path == "top.sls");
        let Some(proved) = self.ledger.read().meta.proved.filter(|_| !trees.iter().all(has_top)) else {
            return Ok(());
        };
        let former = self.stored(proved.trees)?;
        for ((name, now), former) in ["states", "pillar"].iter().zip(trees).zip(&former) {
            if has_top(former) && !has_top(now) {
                refuse!(
                    "{} is missing, and the cluster runs what it named: put it back. To do without all of \
                     that, write a top.sls with only `base: {{}}` in it",
                    if is_on_disk { self.config_dir.join(name) } else { name.into() }
                        .join("top.sls")
                        .display()
                );
            }
        }
        Ok(())
    }

    /// Stores a revision's trees, before any node is given a plan from them.
    pub fn keep(&self, revision: &Revision) -> Result<()> {
        let (mut ledger, digest) = (self.ledger.write(), revision.id.trees);
        if ledger.meta.trees.last() == Some(&digest) {
            return Ok(());
        }
        let used = ledger.records.values().filter_map(|record| record.revision).chain(ledger.meta.proved);
        let mut used: BTreeSet<_> = used.map(|id| id.trees).chain([digest]).collect();
        let latest = ledger.meta.revision;
        for number in (latest.saturating_sub(HISTORY)..=latest).chain(ledger.meta.fallback) {
            used.extend(self.ledger.revision(number)?.and_then(|revision| revision.trees));
        }
        let held = ledger.meta.trees.clone();
        let older = &held[..held.len().saturating_sub(LATEST_KEPT)];
        let unused: Vec<_> = older.iter().filter(|old| !used.contains(old)).collect();
        let mut writes: Vec<_> = unused.iter().map(|old| Write::delete(key(**old))).collect();
        if !held.contains(&digest) {
            writes.push(Write::packed(key(digest), &store::encode(revision.trees())));
        }
        ledger.update_meta_with(writes, |meta| {
            meta.trees.retain(|old| *old != digest && !unused.contains(&old));
            meta.trees.push(digest);
        })
    }

    /// The last revision whose rollout to the whole cluster failed nowhere. Until there is one, what the
    /// cluster was made from counts: the config in force, and the trees on the disk.
    pub fn proved(&self) -> Result<RevisionId> {
        let (proved, is_rolling_out) = {
            let meta = &self.ledger.read().meta;
            (meta.proved, meta.is_rolling_out)
        };
        if let Some(proved) = proved {
            return Ok(proved);
        }
        if is_rolling_out {
            fail!("the last `saltern apply` did not finish, so no config is known to work: finish it first");
        }
        let revision = self.on_disk()?;
        self.keep(&revision)?;
        self.ledger.write().update_meta(|meta| meta.proved = Some(revision.id))?;
        Ok(revision.id)
    }

    /// The revision that the node has, or would get by joining.
    pub fn of(&self, name: &NodeName) -> Result<RevisionId> {
        let own = self
            .ledger
            .read()
            .node(name)
            .map(|(_, it)| it.revision.filter(|_| it.stage != Stage::Joining))?;
        own.map_or_else(|| self.proved(), Ok)
    }

    pub fn load(&self, id: RevisionId) -> Result<Revision> {
        self.assemble(id, self.ledger.config(id.config)?, || self.stored(id.trees))
    }

    /// What is new to a node is told by content, since an earlier config may be applied again.
    pub fn identify(&self, config: u64, trees: Digest) -> Result<RevisionId> {
        Ok(self.identify_text(config, &self.ledger.config_text(config)?, trees))
    }

    pub fn identify_text(&self, config: u64, text: &str, trees: Digest) -> RevisionId {
        let contents = (text, trees, &self.ledger.read().meta.bundles, env!("CARGO_PKG_VERSION"));
        RevisionId { config, trees, digest: Digest::of(store::encode(&contents)) }
    }

    pub fn stored(&self, trees: Digest) -> Result<[Tree; 2]> {
        self.ledger.store.require(&key(trees))
    }

    fn assemble(
        &self,
        id: RevisionId,
        config: Arc<Config>,
        trees: impl FnOnce() -> Result<[Tree; 2]>,
    ) -> Result<Revision> {
        let in_use = lock(&self.compiled).get(&id.trees).and_then(Weak::upgrade);
        let compiled = in_use.map_or_else(|| trees().map(Compiled::new), Ok)?;
        let mut all = lock(&self.compiled);
        all.retain(|_, compiled| compiled.strong_count() > 0);
        all.insert(id.trees, Arc::downgrade(&compiled));
        drop(all);
        let state = self.ledger.read();
        let nodes = state.inventory.nodes.iter().zip(state.records.values());
        let renderer = Renderer::with(
            compiled,
            id.trees,
            nodes.map(|((name, entry), record)| (name, entry, &record.facts)),
        );
        Ok(Revision {
            id,
            config,
            bundle: None,
            core: None,
            hides_secrets: false,
            renderer,
            rendering: Semaphore::new(AT_ONCE),
        })
    }

    /// A node as the ledger has it.
    pub fn current(&self, revision: &Revision, name: &NodeName) -> Result<Rendering> {
        let state = self.ledger.read();
        let (entry, record) = state.node(name)?;
        self.prepare(revision, &state, name, entry, &record.facts)
    }

    /// A node as it would be with this entry and these facts.
    pub fn supposing(
        &self,
        revision: &Revision,
        name: &NodeName,
        entry: &Entry,
        facts: &Facts,
    ) -> Result<Rendering> {
        self.prepare(revision, &self.ledger.read(), name, entry, facts)
    }

    fn prepare(
        &self,
        revision: &Revision,
        state: &State,
        name: &NodeName,
        entry: &Entry,
        facts: &Facts,
    ) -> Result<Rendering> {
        // A plan from an earlier point of the adoption would take etcd's data away from the member.
        if entry.handover == Some(Handover::Undoing) {
            fail!("{name} is being put back as kubeadm had it");
        }
        let manifest = &match revision.bundle.as_ref().filter(|given| given.arch == facts.arch) {
            Some(given) => given.clone(),
            None => {
                self.bundles.manifest(&state.meta, Host { name, arch: &facts.arch, roles: &entry.roles })?
            }
        };
        let inventory = revision.core.as_ref().unwrap_or(&state.core);
        let (config, keys) = (&*revision.config, state.pillar_keys()?);
        let hidden =
            revision.hides_secrets.then(|| node::Keys { public: keys.public.clone(), ..placeholder::keys() });
        let (keys, age) = (hidden.as_ref().unwrap_or(keys), hidden.is_none().then(|| state.keys.clone()));
        let inputs =
            Inputs { config, inventory, keys, manifest, name, entry, facts, blocked: &state.meta.blocked };
        let (kept, hides) = (render::kept_answers(&self.ledger, name), revision.hides_secrets);
        let inquiry = Inquiry::new(move |it| {
            kept(it).map(|answer| if hides { render::without_text(it, answer) } else { answer })
        });
        let rendering = revision.renderer.prepare(inputs).with_inquiry(inquiry.into());
        Ok(rendering.with_images(&state.images, &facts.arch).with_keys(age))
    }

    pub async fn turn_to_render<'a>(&self, revision: &'a Revision) -> Result<[SemaphorePermit<'a>; 2]> {
        let of_the_revision = revision.rendering.acquire().await.context("wait to render")?;
        agents::room_to_send().await;
        Ok([of_the_revision, RENDERING.acquire().await.context("wait to render")?])
    }

    /// Renders in its turn. Only then is `prepare` called, so that a queue of nodes takes no memory.
    /// Rendering is pure, so `recall` may give what the same inputs gave before, in place of a new render.
    pub async fn render<T: Send + 'static>(
        &self,
        revision: &Revision,
        prepare: impl FnOnce() -> Result<Rendering>,
        recall: impl FnOnce(Rendered) -> Option<T> + Send + 'static,
        take: impl FnOnce(Release, Draft) -> T + Send + 'static,
    ) -> Result<(Rendered, T)> {
        let _turn = self.turn_to_render(revision).await?;
        let rendering = prepare()?;
        let (name, inputs) = (rendering.name().clone(), rendering.inputs());
        let known = self.rendered.get(&name, inputs);
        let (rendered, taken) = render::threads::run(move || {
            if let Some(recalled) = known.and_then(|known| Some((known, recall(known)?))) {
                return Ok(recalled);
            }
            let release = rendering.into_release()?;
            let (draft, has_gated_units) = (release.draft(), release.plan.has_gated_units());
            // The node may answer otherwise the next time.
            let inputs = if release.answers.is_empty() { inputs } else { Digest::default() };
            let (digest, plan) = (draft.digest, Digest::of(&draft.plan));
            Ok((Rendered { inputs, digest, plan, has_gated_units }, take(release, draft)))
        })
        .await?;
        self.rendered.insert(&name, rendered);
        Ok((rendered, taken))
    }

    /// What the node's inputs, as the ledger has them, were last rendered to.
    pub fn recall(&self, revision: &Revision, name: &NodeName) -> Result<Option<Rendered>> {
        Ok(self.rendered.get(name, self.current(revision, name)?.inputs()))
    }

    /// The cluster-wide plan, which is rendered with the pillar of a master's node.
    pub async fn cluster_plan(&self, revision: &Revision) -> Result<Plan> {
        let (rendering, fleet) = {
            let state = self.ledger.read();
            let Some(name) = state.senior_master() else { fail!("bootstrap has not begun") };
            let (entry, record) = state.node(name)?;
            let fleet =
                Fleet::new(&revision.config, &state.inventory, state.meta.blocked.keys().copied().collect());
            (self.prepare(revision, &state, name, entry, &record.facts)?, fleet)
        };
        render::threads::run(move || rendering.cluster_plan(&fleet)).await
    }

    /// The plan that the node would have without the operator's trees.
    pub async fn built_in_plan(&self, name: &NodeName) -> Result<Plan> {
        let trees = <[Tree; 2]>::default();
        let id = RevisionId { trees: Digest::of(store::encode(&trees)), ..self.of(name)? };
        let revision = self.assemble(id, self.ledger.config(id.config)?, || Ok(trees))?;
        let rendering = self.current(&revision, name)?;
        blocking(move || rendering.plan()).await
    }

    /// For a store from before revisions were kept: notes that each node has the one that counts as proved.
    pub async fn assume_released(&self) -> Result<()> {
        let names: Vec<_> = {
            let state = self.ledger.read();
            let unknown =
                state.records.iter().filter(|(_, it)| it.revision.is_none() && it.stage == Stage::Joined);
            unknown.map(|(name, _)| name.clone()).collect()
        };
        if names.is_empty() {
            return Ok(());
        }
        // Their plans came from another saltern, so the next rollout is new to them.
        let id = RevisionId { digest: Digest::default(), ..self.proved()? };
        self.ledger.note_revisions(names.iter().map(|name| (name, id)).collect()).await
    }

    pub fn has_standbys(&self) -> bool {
        self.ledger.read().with_role(Role::Master).count() > 1
    }
}

fn key(trees: Digest) -> String {
    format!("trees/{trees}")
}
