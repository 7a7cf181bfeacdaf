//! `highstate` and `apply`: the only jobs that release a revision that has not been proved.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{JobKind, Proposal, Rollout, Stage};
use saltern_model::{Digest, NodeName, Role, Roles, action::cluster::EtcdPhase, job::TrialOutcome};
use saltern_pillar::{config::Config, renumber::Renumbering};
use saltern_planner::{self as planner, Change, Disruption, Effect, Outcome, Work, requests};

use super::{
    cluster::Cluster,
    compare, config,
    converge::{Converger, Source, is_leaving_address},
    lineage, proposal, renumber, roles,
    services::Services,
    target,
};
use crate::{
    Error,
    clients::kube::{Kube, objects::Extent},
    error::Result,
    executor::{Inspection, Job, Performer, Spec, Task, locks::ClusterLock},
    ledger::State,
    mirror::record_trees,
    revisions::Revision,
};

/// How long an API server that was ready is taken to be so.
const FRESH: Duration = Duration::from_millis(500);

pub async fn start(services: &Arc<Services>, user: &str, asked: Rollout) -> Result<Arc<Job>> {
    // What is refused is refused here, before there is a job.
    let notes = match &asked.proposal {
        Some(proposal) => super::settings::check_proposal(services, proposal).await?,
        None => Vec::new(),
    };
    let proposed = check(services, &asked)?;
    let remote = proposed.as_ref().map(|it| super::pool::off_the_segments(&services.ledger.read(), it));
    let (installs, given) =
        (services.revisions.installs(), proposal::trees(services, asked.proposal.as_ref())?);
    if let Some(proposal) = &asked.proposal {
        proposal::changes(services, user, proposal, &given)?;
    }
    target::select(&services.ledger, &services.revisions, &asked.target)?;
    let spec = match asked.proposal {
        Some(Proposal { renumber: Some(_), .. }) => {
            Spec::command(JobKind::Apply, "apply --renumber", user, asked.preview)
        }
        Some(_) => Spec::command(JobKind::Apply, "apply", user, asked.preview),
        None => Spec::command(JobKind::Highstate, format!("highstate {}", asked.target), user, asked.preview),
    };
    let user = user.to_owned();
    services.start(spec, move |services, job| async move {
        notes.iter().for_each(|note| job.note(format!("note: {note}")));
        remote.iter().flatten().for_each(|note| job.note(format!("note: {note}")));
        let locks = &services.executor.locks;
        let lock = match &proposed {
            Some(config) => await_turn(&services, &job, config).await,
            None => locks.highstate(&job).await,
        };
        let Some(lock) = lock else { return Ok(()) };
        // The job that this one waited for may have brought other trees, which this one must not undo.
        let given = match services.revisions.installs() == installs {
            true => given,
            false => proposal::trees(&services, asked.proposal.as_ref())?,
        };
        roll_out(&services, &job, &user, &asked, given, &lock).await
    })
}

/// An earlier job that hangs on a node must not hold up that node's demotion.
async fn await_turn(services: &Services, job: &Arc<Job>, config: &Config) -> Option<ClusterLock> {
    let locks = &services.executor.locks;
    let mut turn = std::pin::pin!(locks.cluster(job));
    loop {
        if let Ok(lock) = tokio::time::timeout(Duration::from_secs(2), &mut turn).await {
            return lock;
        }
        let changes = roles::changes(&services.ledger.read(), config);
        changes.iter().filter(|it| !it.loses.is_empty()).for_each(|it| locks.evict(&it.node, job));
    }
}

fn check(services: &Services, asked: &Rollout) -> Result<Option<Arc<Config>>> {
    let Some(proposal) = &asked.proposal else { return Ok(None) };
    let config = config::check(services, proposal)?;
    if !asked.preview {
        roles::require_confirmed(&services.ledger.read(), &config, &asked.confirmed)?;
    }
    Ok(Some(config))
}

/// `given` has the trees as they were when the command was given. Jobs wait in that order too.
async fn roll_out(
    services: &Services,
    job: &Arc<Job>,
    user: &str,
    asked: &Rollout,
    given: Revision,
    lock: &ClusterLock,
) -> Result<()> {
    let Services { ledger, revisions, .. } = services;
    let proposed = check(services, asked)?;
    let with_trees = asked.proposal.as_ref().filter(|proposal| proposal.trees.is_some());
    if let Some((proposal, config)) = with_trees.zip(proposed.as_ref()) {
        let changes = proposal::changes(services, user, proposal, &given)?;
        if asked.preview {
            compare::show_sources(job, &changes, &ledger.read().config, config);
        } else {
            job.note(format!("This changes {}.", lineage::describe(&changes)));
            // So that there is a way back to them.
            config::record_edits(services, "", &revisions.on_disk()?)?;
        }
    }
    let (renumbering, before) = (renumber::survey(services, asked).await?, Before::of(&ledger.read()));
    if !asked.preview {
        if revisions.has_standbys() && with_trees.is_none() {
            record_trees(&services.store, given.trees())?;
        }
        renumbering.iter().try_for_each(|it| it.record(ledger))?;
        match &asked.proposal {
            Some(proposal) => match config::adopt(services, user, proposal, &given, true).await {
                Ok(moved) => moved.iter().for_each(|path| {
                    job.note(format!("What the master had in its place is now in {}.", path.display()))
                }),
                Err(error) => return withdraw(services, job, Some(proposal), &before).and(Err(error)),
            },
            None => revisions.keep(&given)?,
        }
    }
    let mut revision = revisions.with_trees(given.trees().clone())?;
    if let Some((proposal, config)) = asked.proposal.as_ref().zip(proposed).filter(|_| asked.preview) {
        revision.id = revisions.identify_text(revision.id.config, &proposal.text, revision.id.trees);
        (revision.config, revision.bundle) = (config, config::manifest(proposal)?);
    }
    // Nodes may have joined or left while this job waited for its turn.
    let names = target::select(ledger, revisions, &asked.target)?;
    let mut described = describe(&ledger.read(), &revision, &names, asked);
    if let Some(renumbering) = &renumbering {
        renumbering.prepare(job, ledger, &mut revision, &mut described);
    }
    if !asked.preview {
        described.demoted.iter().for_each(|name| services.executor.locks.evict(name, job));
    }
    let text = match &asked.proposal {
        Some(proposal) => proposal.text.clone(),
        None => ledger.config_text(revision.id.config)?,
    };
    let notes = super::defaults::changing(&ledger.read(), &revision.config, &text, &names);
    notes.into_iter().for_each(|note| job.note(note));
    super::adopt::what_is_left(&ledger.read())
        .into_iter()
        .for_each(|it| job.note(format!("Left out, since {it}.")));
    let request = requests::rollout(&described);
    let (converger, revision) =
        (Converger::new(services).asking_nothing(asked.asks_nothing), Arc::new(revision));
    let (may_enforce, is_renumbering) = (asked.may_enforce, renumbering.is_some());
    let has_only_workers =
        [&described.nodes.members, &described.demoted, &described.leaving].iter().all(|it| it.is_empty());
    let rolling = Rolling {
        converger,
        revision,
        names,
        lock,
        may_enforce,
        is_renumbering,
        has_only_workers,
        api: Mutex::default(),
    };
    let connecting = async {
        // Work on any other node may restart the API server.
        if has_only_workers {
            *crate::lock(&rolling.api) = Kube::connect(ledger).await.ok().map(|kube| (kube, Instant::now()));
        }
        std::future::pending().await
    };
    let plan = tokio::select! {
        biased;
        plan = services.executor.execute(job, request, &rolling) => plan?,
        never = connecting.boxed() => never,
    };
    if !asked.preview {
        rolling.conclude(job, &plan, asked.proposal.as_ref(), &before).await?;
        let meta = ledger.read().meta.clone();
        // While a config is withdrawn or half rolled out, its file on the disk is still being worked on.
        if meta.proved == Some(rolling.revision.id) && meta.fallback.is_none() && !meta.is_rolling_out {
            config::record_edits(services, user, &rolling.revision)?;
        }
    }
    let Some(renumbering) = renumbering else { return Ok(()) };
    renumber::carry_on(services, job, asked, &renumbering, &rolling.revision, plan.succeeded()).await
}

/// The part that each of the nodes plays.
fn describe(state: &State, revision: &Revision, names: &[NodeName], asked: &Rollout) -> requests::Rollout {
    let config = &revision.config;
    let mut rollout = requests::Rollout {
        revision: revision.id.digest,
        is_strict: asked.proposal.is_some(),
        batch: asked.batch,
        etcd_clients: target::etcd_clients(state),
        // The cluster's own objects belong to no node, so they go with a target that includes a master's.
        has_objects: state.with_role(Role::Master).any(|(name, _)| names.contains(name)),
        publishes_name: config.api.dns.is_some(),
        ..Default::default()
    };
    for name in names.iter().filter(|name| target::is_staying(state, name)) {
        let Ok((entry, _)) = state.node(name) else { continue };
        let wanted = config.roles(name, &entry.granted);
        let is_founded = state.meta.etcd_cluster_id.is_some() || !rollout.nodes.members.is_empty();
        if wanted.contains(&Role::Etcd) && entry.etcd.phase != EtcdPhase::Voter && is_founded {
            rollout.entering.push(name.clone());
        }
        if !wanted.contains(&Role::Etcd) && entry.etcd != Default::default() {
            rollout.leaving.push(name.clone());
            if roles::lost(&entry.roles, wanted).contains(&Role::ControlPlane) {
                rollout.leaving_with_api.push(name.clone());
            }
        }
        rollout.moves_voter |=
            entry.roles.contains(&Role::Etcd) && is_leaving_address(state, config, name, entry);
        let list = match wanted.iter().any(|role| *role != Role::Worker) {
            _ if !roles::lost(&entry.roles, wanted).is_empty() => &mut rollout.demoted,
            true => &mut rollout.nodes.members,
            false => &mut rollout.nodes.workers,
        };
        list.push(name.clone());
    }
    rollout
}

/// What tells afterwards whether an `apply` has left any trace on a node.
struct Before {
    config: u64,
    bundles: BTreeMap<String, Digest>,
    is_rolling_out: bool,
    renumbering: Option<Renumbering>,
    nodes: BTreeMap<NodeName, (Option<Digest>, Roles)>,
}

impl Before {
    fn of(state: &State) -> Self {
        let all = state.inventory.nodes.iter().zip(state.records.values());
        let nodes =
            all.map(|((name, entry), it)| (name.clone(), (it.released.map(|it| it.1), entry.roles.clone())));
        let meta = &state.meta;
        Self {
            config: meta.config_in_force(),
            bundles: meta.bundles.clone(),
            is_rolling_out: meta.is_rolling_out,
            renumbering: meta.renumbering.clone(),
            nodes: nodes.collect(),
        }
    }
}

struct Rolling<'a> {
    converger: Converger<'a>,
    revision: Arc<Revision>,
    names: Vec<NodeName>,
    lock: &'a ClusterLock,
    may_enforce: bool,
    is_renumbering: bool,
    has_only_workers: bool,
    /// An API server that was found ready while the workers ran, and when.
    api: Mutex<Option<(Kube, Instant)>>,
}

impl Performer for Rolling<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        match task.work {
            Work::Converge => self.converger.examine(task, Source::Rollout(&self.revision)),
            Work::RevokeRoles => async move {
                let state = self.converger.services.ledger.read();
                let (entry, name) = (state.node(task.name()?)?.0, task.name()?);
                let stays = self.revision.config.roles(name, &entry.granted).contains(&Role::ControlPlane);
                Ok(Effect::disrupting(if stays { Disruption::empty() } else { Disruption::LEAVES_API })
                    .into())
            }
            .boxed(),
            Work::RegisterNodes | Work::ApplyObjects | Work::PublishName if task.is_preview => {
                self.perform(task).map(|shown| shown.map(|()| Inspection::default())).boxed()
            }
            _ => self.converger.inspect(task),
        }
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        let (services, revision) = (self.converger.services, &self.revision);
        let previewing = task.is_preview.then_some(&*revision.config);
        let cluster =
            Cluster { previewing, may_enforce: self.may_enforce, ..Cluster::new(services, task.step) };
        match task.work {
            Work::Converge => async move {
                match self.is_renumbering {
                    true => renumber::converge(&self.converger, task, revision).await?,
                    false => self.converger.apply(task, Source::Rollout(revision)).await?,
                }
                match task.allowed.change {
                    Change::None => Ok(()),
                    _ => services.ledger.note_revisions(vec![(task.name()?, revision.id)]).await,
                }
            }
            .boxed(),
            Work::AddMember => self.converger.add_member(task, Source::Rollout(revision)),
            Work::RevokeRoles => roles::revoke(&self.converger, task, revision).boxed(),
            Work::RegisterNodes => match crate::lock(&self.api).take().filter(|(_, at)| at.elapsed() < FRESH)
            {
                Some((kube, _)) => cluster.register_through(kube, &self.names).boxed(),
                None => cluster.register(&self.names).map(|it| it.map_err(|it| self.with_remedy(it))).boxed(),
            },
            Work::ApplyObjects => cluster.apply_objects(revision, Extent::Everything).boxed(),
            Work::PublishName => cluster.publish_name().boxed(),
            _ => self.converger.perform(task),
        }
    }

    fn config(&self) -> Option<&Config> {
        Some(&self.revision.config)
    }

    fn stalled(&self, plan: &planner::Job) {
        let is_straggler = |(id, task): (usize, &planner::Task)| match plan.stage_of(id) {
            stage if stage.work == Work::Converge && !stage.is_serial => {
                task.is_running() && task.effect.is_some()
            }
            stage => stage.work == Work::RegisterNodes,
        };
        if plan.tasks.iter().enumerate().filter(|(_, task)| !task.is_over()).all(is_straggler) {
            self.lock.let_next_highstate_begin();
        }
    }
}

impl Rolling<'_> {
    fn with_remedy(&self, error: Error) -> Error {
        match error {
            Error::NoApi { .. } if self.has_only_workers => Error::Failed(format!(
                "{error}: to repair the control plane too, run `saltern highstate` with no target"
            )),
            other => other,
        }
    }

    /// Records which nodes have the revision, and whether it is proved or withdrawn.
    async fn conclude(
        &self,
        job: &Job,
        plan: &planner::Job,
        proposal: Option<&Proposal>,
        before: &Before,
    ) -> Result<()> {
        let (ledger, id) = (&self.converger.services.ledger, self.revision.id);
        let converges = |(task, _): &(usize, &planner::Task)| plan.stage_of(*task).work == Work::Converge;
        let tasks: Vec<_> = plan.tasks.iter().enumerate().filter(converges).map(|(_, task)| task).collect();
        let is_repair =
            |task: &planner::Task| task.effect.is_some_and(|effect| effect.change == Change::None);
        if plan.is_halted()
            && !tasks.iter().all(|task| is_repair(task))
            && withdraw(self.converger.services, job, proposal, before)?
        {
            return Ok(());
        }
        // A highstate that overtook this one knows better.
        if ledger.read().meta.trees.last() != Some(&id.trees) {
            return Ok(());
        }
        let named = |is_meant: &dyn Fn(&planner::Task) -> bool| -> Vec<&NodeName> {
            let state = ledger.read();
            let meant = tasks.iter().filter(|task| is_meant(task)).filter_map(|task| task.node.as_ref());
            meant.filter(|name| target::is_staying(&state, name)).collect()
        };
        ledger.note_revisions(named(&is_repair).into_iter().map(|name| (name, id)).collect()).await?;
        let is_missed = |task: &planner::Task| !is_repair(task) && task.outcome() != Some(Outcome::Done);
        ledger.note_missed(named(&is_missed), id).await?;
        let done = named(&|task| task.outcome() == Some(Outcome::Done));

        let mut ledger = ledger.write();
        for name in done {
            let record = ledger.node(name)?.1;
            let outcome = record.trial.map(|it| it.outcome);
            let has_joined = record.stage == Stage::Joining && plan.succeeded();
            if matches!(outcome, Some(TrialOutcome::Pending | TrialOutcome::CutOff)) || has_joined {
                ledger.update_node(name, |_, record| {
                    record.trial.take_if(|it| it.outcome == TrialOutcome::Pending);
                    // It has answered, so a later silence is not that change's doing.
                    if let Some(trial) = record.trial.as_mut().filter(|it| it.outcome == TrialOutcome::CutOff)
                    {
                        trial.outcome = TrialOutcome::Harmed;
                    }
                    record.stage = if has_joined { Stage::Joined } else { record.stage };
                })?;
            }
        }
        let has_failed = |task: &planner::Task| {
            task.outcome() == Some(Outcome::Failed) && !(task.node.is_some() && is_repair(task))
        };
        let is_proved = !plan.is_halted()
            && !plan.tasks.iter().any(has_failed)
            && target::staying(&ledger)
                .all(|name| self.names.binary_search(name).is_ok() || !before.nodes.contains_key(name))
            && !ledger.trials.values().any(|trial| trial.revision == id.digest);
        let has_config = |name| ledger.records[name].revision.is_some_and(|it| it.config == id.config);
        let is_everywhere = target::staying(&ledger).all(has_config);
        ledger.update_meta(|meta| {
            meta.proved = if is_proved { Some(id) } else { meta.proved };
            meta.is_rolling_out &= !is_everywhere;
        })
    }
}

/// Puts the former revision back in force, if this one has stayed on no node. Says whether that is so.
fn withdraw(services: &Services, job: &Job, proposal: Option<&Proposal>, before: &Before) -> Result<bool> {
    let (former, mut ledger) = (services.ledger.config(before.config)?, services.ledger.write());
    let now = Before::of(&ledger);
    let is_untouched =
        before.nodes.iter().all(|(name, had)| now.nodes.get(name).is_none_or(|has| has == had));
    let is_adopted =
        (now.config, &now.bundles, &now.renumbering) != (before.config, &before.bundles, &before.renumbering);
    let Some(proposal) = proposal.filter(|_| is_untouched && is_adopted) else { return Ok(is_untouched) };
    ledger.withdraw(before.config, former, proposal.trees.is_some())?;
    ledger.update_meta(|meta| {
        (meta.bundles, meta.is_rolling_out) = (before.bundles.clone(), before.is_rolling_out);
        meta.renumbering.clone_from(&before.renumbering);
    })?;
    drop(ledger);
    job.note(format!(
        "No node has kept this change, so config revision {} stays in force. Mend the cause, and apply again.",
        before.config
    ));
    config::install(services, proposal).map(|_| true)
}
