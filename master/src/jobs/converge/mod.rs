//! The work that most jobs are made of: give one node its plan, have it applied, and see that the node is
//! no worse for it.

mod api_server;
mod apply;
mod node;
mod placing;
mod questions;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
pub use node::{Node, verdict};
pub use placing::is_leaving_address;
pub use questions::Asking;
use saltern_api::Stage;
use saltern_model::{
    Changes, Component, Digest, NodeName, Outcome, Report, State, StateResult, question::Answers,
};
use saltern_pillar::place::Unplaced;
use saltern_planner::{Change, Disruption, Effect};
use saltern_states::Inquiry;
use saltern_wire::protocol::Scope;

use super::{services::Services, target};
use crate::{
    Error,
    error::Result,
    executor::{Inspection, Task},
    ledger::{Draft, Release, RevisionId},
    lock,
    render::cache::Rendered,
    revisions::Revision,
};

/// How long what a preview found on a node is taken to hold.
const FRESH: Duration = Duration::from_secs(1);

/// Where a node's plan comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// A rollout's revision, which also decides the node's roles and addresses.
    Rollout(&'a Arc<Revision>),
    /// The revision that the node has, with the inventory and the keys as they are now.
    Own,
    /// The plan last released to it.
    Released(Scope),
}

/// Converges nodes for one job.
pub struct Converger<'a> {
    pub services: &'a Services,
    /// By config and trees.
    loaded: Mutex<BTreeMap<(u64, Digest), Arc<Revision>>>,
    inspected: Mutex<BTreeMap<NodeName, Inspected>>,
    /// What each node has told its templates in this job.
    answers: Mutex<BTreeMap<NodeName, Arc<Answers>>>,
    asks_nothing: bool,
    unwatched: Option<&'a NodeName>,
}

/// What an inspection leaves for the work that follows it.
struct Inspected {
    /// Its entry in the inventory is the one that its facts give.
    is_placed: bool,
    /// The plan that was previewed on the node, and when.
    previewed: Option<(Digest, Instant)>,
    /// A new plan, packed: thousands may wait for their turn.
    packed: Option<(Digest, Vec<u8>)>,
}

impl<'a> Converger<'a> {
    pub fn new(services: &'a Services) -> Self {
        let (loaded, inspected, answers) = Default::default();
        Self { services, loaded, inspected, answers, asks_nothing: false, unwatched: None }
    }

    /// With `asks_nothing`, templates get only the answers that a node's released plan has.
    pub fn asking_nothing(self, asks_nothing: bool) -> Self {
        Self { asks_nothing, ..self }
    }

    /// For a caller that has more to do on this node, and meanwhile sees to [`Node::await_steady`].
    pub fn deferring_crash_check(self, unwatched: Option<&'a NodeName>) -> Self {
        Self { unwatched, ..self }
    }

    pub fn node<'b>(&'b self, task: Task<'b>) -> Result<Node<'b>> {
        let mut node = Node::of(self.services, task)?;
        node.defers_crash_check = self.unwatched == Some(node.name);
        Ok(node)
    }

    pub fn revision(&self, id: RevisionId) -> Result<Arc<Revision>> {
        let mut loaded = lock(&self.loaded);
        if let Some(revision) = loaded.get(&(id.config, id.trees)) {
            return Ok(revision.clone());
        }
        let revision = Arc::new(self.services.revisions.load(id)?);
        loaded.insert((id.config, id.trees), revision.clone());
        Ok(revision)
    }

    pub fn proved(&self) -> Result<Arc<Revision>> {
        self.revision(self.services.revisions.proved()?)
    }

    fn revision_for(&self, name: &NodeName, source: Source) -> Result<Arc<Revision>> {
        match source {
            Source::Rollout(revision) => Ok(revision.clone()),
            Source::Own | Source::Released(_) => self.revision(self.services.revisions.of(name)?),
        }
    }

    /// Finds what converging would change and restart. In a preview it shows every difference.
    pub fn examine<'b>(&'b self, task: Task<'b>, source: Source<'b>) -> BoxFuture<'b, Result<Inspection>> {
        async move {
            let node = self.node(task)?;
            if !target::is_staying(&node.ledger.read(), node.name) {
                return Ok(Inspection::default());
            }
            let effect = match source {
                Source::Released(scope) => self.inspect_released(node, scope, task.is_preview).await,
                _ => self.inspect_rendered(node, source, task.is_preview).await,
            };
            if !task.is_preview {
                node.note_failure(&effect).await?;
            }
            effect.map(Inspection::from)
        }
        .boxed()
    }

    async fn inspect_released(&self, node: Node<'_>, scope: Scope, is_preview: bool) -> Result<Effect> {
        node.agent().await?;
        let release = node.released()?;
        if !is_preview && !release.plan.has_gated_units() {
            return Ok(Effect::NONE);
        }
        let digest = release.draft().digest;
        let report = node.preview(release.plan, scope, is_preview).await?;
        let previewed = Some((digest, Instant::now()));
        lock(&self.inspected)
            .insert(node.name.clone(), Inspected { is_placed: true, previewed, packed: None });
        Ok(Effect::disrupting(disruption(&report)))
    }

    async fn inspect_rendered(&self, node: Node<'_>, source: Source<'_>, is_preview: bool) -> Result<Effect> {
        let Node { ledger, name, .. } = node;
        let (stage, released, had) = {
            let state = ledger.read();
            let record = state.node(name)?.1;
            (record.stage, record.released.map(|(_, digest)| digest), record.revision)
        };
        let change = match source {
            Source::Rollout(revision) if had.is_none_or(|had| had.digest != revision.id.digest) => {
                Change::Revision
            }
            // A node that is joining serves nothing yet.
            Source::Own if stage == Stage::Joining => Change::None,
            _ => Change::Plan,
        };
        if change == Change::None && released.is_none() {
            return Ok(Effect::NONE);
        }
        let (revision, facts) = (self.revision_for(name, source)?, node.facts().await?);
        let (entry, is_placed, is_moving) = {
            let state = ledger.read();
            let entry = placing::placed(&state, source, name, &facts);
            let is_placed = entry.as_ref().ok() == state.inventory.nodes.get(name);
            (entry, is_placed, placing::is_moving(&state, source, name)?)
        };
        let moves = if is_moving { placing::MOVING } else { Disruption::empty() };
        let entry = match entry {
            Ok(entry) => entry,
            Err(Unplaced::Refused(reason)) => return Err(Error::Failed(reason)),
            Err(Unplaced::NotYet(reason)) => {
                if is_preview {
                    node.show(&unknown_address(&reason));
                }
                return Ok(Effect { change, disrupts: moves, drains: false });
            }
        };
        if is_placed && !is_preview {
            ledger.note_facts(name, facts.clone()).await?;
        }

        let render = |inquiry| {
            let prepare = || {
                Ok(self.services.revisions.supposing(&revision, name, &entry, &facts)?.with_inquiry(inquiry))
            };
            self.render_to_inspect(node, &revision, prepare, released, is_preview)
        };
        let asking = match source {
            Source::Rollout(_) => Asking::Everything,
            _ if is_preview => Asking::Nothing,
            _ => Asking::WhatIsNew,
        };
        let (rendered, release, packed) = self.with_answers(node, asking, render).await?;
        let mut effect = Effect::disrupting(moves);
        if released != Some(rendered.digest) || !is_placed || is_moving {
            effect.change = change;
        }
        let mut previewed = None;
        if let Some(release) = release {
            effect.disrupts |= disruption(&node.preview(release.plan, Scope::Everything, is_preview).await?);
            previewed = Some((rendered.digest, Instant::now()));
        }
        let packed = packed.map(|packed| (rendered.digest, packed));
        lock(&self.inspected).insert(name.clone(), Inspected { is_placed, previewed, packed });
        Ok(effect)
    }

    /// Gives the plan itself only if it is to be previewed, and packed only if it is new.
    async fn render_to_inspect(
        &self,
        node: Node<'_>,
        revision: &Revision,
        prepare: impl FnOnce() -> Result<crate::Rendering>,
        released: Option<Digest>,
        is_preview: bool,
    ) -> Result<(Rendered, Option<Release>, Option<Vec<u8>>)> {
        let (ledger, name) = (self.services.ledger.clone(), node.name.clone());
        let recall = move |known: Rendered| match is_preview || known.has_gated_units {
            _ if released != Some(known.digest) => None,
            true => Some((Some(ledger.release(&name).ok()??), None)),
            false => Some((None, None)),
        };
        let take = move |release: Release, draft: Draft| {
            let packed = (!is_preview && released != Some(draft.digest)).then_some(draft.packed);
            (Some(release).filter(|it| is_preview || it.plan.has_gated_units()), packed)
        };
        let (rendered, (release, packed)) =
            self.services.revisions.render(revision, prepare, recall, take).await?;
        Ok((rendered, release, packed))
    }

    /// The node's plan as the ledger stands now. One that has not changed since is not rendered again.
    async fn render(
        &self,
        node: Node<'_>,
        revision: &Revision,
        packed: Option<(Digest, Vec<u8>)>,
    ) -> Result<(Rendered, Draft)> {
        let render = |inquiry| self.render_with(node.name, revision, packed.clone(), inquiry);
        self.with_answers(node, Asking::WhatIsNew, render).await
    }

    async fn render_with(
        &self,
        name: &NodeName,
        revision: &Revision,
        packed: Option<(Digest, Vec<u8>)>,
        inquiry: Arc<Inquiry>,
    ) -> Result<(Rendered, Draft)> {
        let (revisions, ledger, node) =
            (&self.services.revisions, self.services.ledger.clone(), name.clone());
        let recall = move |known: Rendered| {
            let packed = match packed.filter(|(digest, _)| *digest == known.digest) {
                Some((_, packed)) => packed,
                None => ledger.packed_release(&node).ok()??,
            };
            Draft::unpack(packed, known.digest)
        };
        let prepare = || Ok(revisions.current(revision, name)?.with_inquiry(inquiry));
        revisions.render(revision, prepare, recall, |_, draft| draft).await
    }

    /// Releases the node's plan without asking the node, which keeps it when it next connects.
    pub async fn release(&self, name: &NodeName) -> Result<()> {
        let (revision, inquiry) =
            (self.revision_for(name, Source::Own)?, self.inquiry(name, Asking::Nothing));
        let draft = match self.render_with(name, &revision, None, inquiry.clone()).await {
            // The operator's states wait for the refresh that follows, in which the node can be asked.
            Err(_) if !inquiry.open().is_empty() => {
                let bare = Inquiry::of_bare_node().into();
                let mut release = self.render_with(name, &revision, None, bare).await?.1.release()?;
                questions::keep_built_in(&mut release.plan);
                Release { answers: inquiry.answered(), ..release }.draft()
            }
            rendered => rendered?.1,
        };
        self.services.ledger.publish(name, draft).await.map(drop)
    }
}

/// The restarts that the budget counts.
pub fn disruption(report: &Report) -> Disruption {
    let of = |restart: &saltern_model::report::Restart| match restart.component() {
        Some(Component::Etcd) => Disruption::ETCD,
        Some(Component::ApiServer) => Disruption::API,
        Some(Component::ControllerManager | Component::Scheduler) => Disruption::CONTROLLERS,
        _ => Disruption::GATED_UNIT,
    };
    report.restarts().filter(|restart| restart.gated).map(of).collect()
}

fn unknown_address(reason: &str) -> Report {
    let state = State::implied("network", "address", "The node has its address");
    let comment = format!("The address, and so the plan, is not yet known: {reason}");
    Report {
        results: vec![StateResult::of(&state, Outcome::Pending, Changes::new(), comment, Duration::ZERO)],
    }
}
