//! `saltern restore`: etcd begins again as one member, and the other nodes are gathered round it.

mod rebuild;
pub mod restoration;
pub mod witnesses;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
pub use rebuild::Rebuild;
use restoration::{Restoration, has_quorum};
pub use restoration::{is_unfinished, standing};
use saltern_api::{JobKind, Origin, Recovery, Stage};
use saltern_model::{NodeName, Role, action::cluster::EtcdPhase};
use saltern_pillar::inventory::{Entry, Membership};
use saltern_planner::{self as planner, Outcome, Work, requests};
use saltern_wire::protocol::Scope;

use super::{
    cluster::Cluster,
    converge::{Converger, Node, Source},
    membership,
    services::Services,
    target,
};
use crate::{
    clients::kube::{Kube, objects::Extent},
    error::{Result, fail, refuse},
    etcd::Etcd,
    executor::{Inspection, Job, Performer, Spec, Task, health},
    ledger::{Ledger, State},
    revisions::Revision,
};

/// Longer than an agent pauses between two tries to reach the master.
const RECONNECTING: Duration = Duration::from_secs(10);
const API_PATIENCE: Duration = Duration::from_secs(120);

pub fn start(
    services: &Arc<Services>,
    user: &str,
    Recovery { origin, preview }: Recovery,
) -> Result<Arc<Job>> {
    let (title, first) = match &origin {
        Origin::Backup(id) => {
            match Restoration::read(&services.ledger)?.filter(|begun| begun.backup == Some(*id)) {
                Some(begun) if begun.finished => refuse!(
                    "this backup was restored here already, and the cluster has gone on since: to go back to it \
                 again, run `saltern reset` on every control-plane node first"
                ),
                Some(begun) => ("restore".to_owned(), begun.first),
                None => refuse!("this master did not begin from that backup: run `saltern reset` here first"),
            }
        }
        Origin::Member(name) => {
            services.ledger.read().node(name)?;
            // kubeadm's members would go on as a cluster of their own.
            let is_kubeadms = |(_, entry): &(_, &saltern_pillar::inventory::Entry)| entry.is_kubeadms();
            if let Some((member, _)) = services.ledger.read().with_role(Role::Etcd).find(is_kubeadms) {
                refuse!(
                    "kubeadm still has the etcd member on {member}: bring the quorum back with etcd's own tools, \
                     and finish the adoption"
                );
            }
            (format!("restore --from-member {name}"), name.clone())
        }
    };
    services.start(Spec::command(JobKind::Restore, title, user, preview), move |services, job| async move {
        restore(&services, &job, &first, matches!(origin, Origin::Member(_))).await
    })
}

async fn restore(services: &Services, job: &Arc<Job>, first: &NodeName, is_from_member: bool) -> Result<()> {
    let Services { ledger, executor, revisions, .. } = services;
    let Some(_lock) = executor.locks.cluster(job).await else { return Ok(()) };
    let converger = Converger::new(services);
    // A backup may be restored with a changed config, for a machine with another address.
    let revision = match is_from_member {
        true => None,
        false => {
            let (proved, config) = {
                let meta = &ledger.read().meta;
                (meta.proved, meta.config_in_force())
            };
            let revision = match proved {
                Some(proved) => revisions.load(revisions.identify(config, proved.trees)?)?,
                None => revisions.on_disk()?,
            };
            revisions.keep(&revision)?;
            Some(Arc::new(revision))
        }
    };
    if !is_from_member && !job.is_preview() {
        // First, so that a node that was removed is given no plan and no place in etcd.
        job.note("Asking the surviving nodes what changed after the backup.");
        witnesses::ask(ledger, &services.agents, RECONNECTING)
            .await?
            .into_iter()
            .for_each(|note| job.note(note));
    }
    let request = requests::restore(first, &describe(&ledger.read(), first, is_from_member));
    let plan = executor.execute(job, request, &Restoring { converger, revision: revision.clone() }).await?;
    if job.is_preview() {
        return Ok(());
    }
    if !plan.succeeded() {
        if Restoration::read(ledger)?.is_some_and(|begun| !begun.finished) {
            job.note("Mend the cause above, then run the same command again: it goes on from here.");
        }
        return Ok(());
    }
    let away = away(&plan);
    if let Some(revision) = revision {
        let present: Vec<_> =
            target::staying(&ledger.read()).filter(|name| !away.contains(name)).cloned().collect();
        ledger.note_revisions(present.iter().map(|name| (name, revision.id)).collect()).await?;
        ledger.write().update_meta(|meta| {
            meta.proved = Some(revision.id);
            meta.is_rolling_out &= !away.is_empty();
        })?;
    }
    farewell(ledger, job, &Restoration::finish(ledger, &services.state_dir)?, &away)
}

fn describe(state: &State, first: &NodeName, is_from_member: bool) -> requests::Restore {
    let mut restore = requests::Restore {
        is_from_member,
        publishes_name: state.config.api.dns.is_some(),
        ..Default::default()
    };
    for ((name, entry), record) in state.inventory.nodes.iter().zip(state.records.values()) {
        let list = match &entry.roles {
            _ if name == first || record.stage != Stage::Joined => continue,
            roles if roles.contains(&Role::Etcd) => &mut restore.former_voters,
            roles if roles.contains(&Role::ControlPlane) => &mut restore.api_servers,
            _ => &mut restore.rest,
        };
        list.push(name.clone());
    }
    restore
}

/// A node that is away is no failure: it is why there is a restore.
fn away(plan: &planner::Job) -> Vec<NodeName> {
    let absent = plan.tasks.iter().filter(|task| task.outcome() == Some(Outcome::Absent));
    let mut names: Vec<_> = absent.filter_map(|task| task.node.clone()).collect();
    names.sort();
    names
}

struct Restoring<'a> {
    converger: Converger<'a>,
    /// `None`: each node keeps the one that it has.
    revision: Option<Arc<Revision>>,
}

impl Performer for Restoring<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move {
            match task.work {
                Work::ChooseSurvivor => self.choose(task).await?,
                Work::Reconnect => {
                    drop(self.converger.services.agents.wait_for(task.name()?, RECONNECTING).await?)
                }
                _ => {}
            }
            task.as_declared()
        }
        .boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        let source = self.revision.as_ref().map_or(Source::Own, Source::Rollout);
        async move {
            let (services, step) = (self.converger.services, task.step);
            match task.work {
                Work::ChooseSurvivor => self.choose(task).boxed().await,
                // Without etcd, or cut off from it, these nodes have nothing left that a gate could protect.
                Work::RestoreEtcd | Work::Reconnect => {
                    let node = self.converger.node(task)?;
                    let _lock = node.lock().await?;
                    membership::settle(node).boxed().await?;
                    self.converger.force(node, source).await?;
                    if task.work == Work::RestoreEtcd
                        && node.ledger.read().node(node.name)?.0.etcd.phase != EtcdPhase::Voter
                    {
                        fail!("etcd on {} does not answer: look at `journalctl -u etcd` there", node.name);
                    }
                    Ok(())
                }
                Work::AddMember => self.converger.add_member(task, source).await,
                Work::ReachApi => {
                    step.retry_for(API_PATIENCE, || Kube::connect(&services.ledger).boxed()).await.map(drop)
                }
                Work::RegisterNodes => {
                    let names: Vec<_> = target::staying(&services.ledger.read()).cloned().collect();
                    Cluster::new(services, step).register(&names).boxed().await
                }
                Work::ApplyObjects => match &self.revision {
                    Some(revision) => {
                        Cluster::new(services, step).apply_objects(revision, Extent::BuiltIn).boxed().await
                    }
                    None => self.converger.perform(task).await,
                },
                _ => self.converger.perform(task).await,
            }
        }
        .boxed()
    }
}

impl Restoring<'_> {
    /// Makes the node the member that etcd begins again from, unless an earlier run has.
    async fn choose(&self, task: Task<'_>) -> Result<()> {
        let node = self.converger.node(task)?;
        let Node { ledger, name, .. } = node;
        let unfinished = Restoration::read(ledger)?.filter(|begun| !begun.finished);
        let (entry, etcd) = {
            let state = ledger.read();
            (state.node(name)?.0.clone(), Etcd::new(&state)?)
        };
        if !entry.etcd.phase.restores() {
            if has_quorum(&etcd).await || health::witness_of_quorum(ledger, node.agents).await.is_some() {
                if unfinished.is_some_and(|begun| begun.first == *name) {
                    return Ok(());
                }
                fail!(
                    "etcd has a quorum, so nothing was changed. For a member that is lost or damaged, run \
                     `saltern node remove` or `saltern node rejoin`"
                );
            }
            // A restore that failed has put the others out, and one of them may be tried in its stead.
            let was_voter =
                unfinished.is_some_and(|begun| begun.ousted.contains(name)) && entry.etcd.tag.is_empty();
            if entry.etcd.phase != EtcdPhase::Voter && !was_voter {
                fail!(
                    "{name} is not a voting member of etcd: choose one that `saltern status` shows as such"
                );
            }
            self.check_data(node, entry).await?;
        }
        if task.is_preview {
            task.step.job.note(format!(
                "etcd would begin again from {name}'s data, of which a copy is kept. Writes that only the other \
                 members had would be lost. Those members would join afresh, each once it answers."
            ));
            return Ok(());
        }
        Restoration::begin(ledger, name, None)
    }

    /// Has the node preview its part, so that nobody is put out for a member that has no data either.
    async fn check_data(&self, node: Node<'_>, entry: Entry) -> Result<()> {
        let (revisions, name) = (&self.converger.services.revisions, node.name);
        let etcd =
            Membership { phase: EtcdPhase::Survivor, tag: membership::new_tag(), ..Default::default() };
        let (revision, facts) =
            (self.converger.revision(revisions.of(name)?)?, node.ledger.read().node(name)?.1.facts.clone());
        let rendering = revisions.supposing(&revision, name, &Entry { etcd, ..entry }, &facts)?;
        let plan = crate::blocking(move || rendering.plan()).await?;
        let data: Vec<_> =
            plan.states.iter().filter(|state| state.module == "etcd").map(|state| state.key()).collect();
        let report = node.preview(plan, Scope::Everything, false).await?;
        match report.failures().find(|result| data.contains(&result.key)) {
            Some(failure) => fail!("on {name}, {}. Nothing was changed", failure.comment.trim_end()),
            None => Ok(()),
        }
    }
}

fn farewell(ledger: &Ledger, job: &Job, restoration: &Restoration, away: &[NodeName]) -> Result<()> {
    let state = ledger.read();
    job.note("The cluster is restored.");
    for name in away {
        let on_return = match restoration.ousted.contains(name) {
            true => "If it comes back, it joins etcd afresh by itself",
            false => "Once it is back, run `saltern highstate`",
        };
        job.note(format!(
            "{name} did not answer. {on_return}. If it is lost, run `saltern node remove {name}`, or replace it \
             with `saltern token create --name {name} --replace`."
        ));
    }
    if restoration.backup.is_none() {
        return Ok(());
    }
    if let Some(address) = state.node(&restoration.first)?.0.addresses.first().filter(|_| !away.is_empty()) {
        job.note(format!(
            "A node that looks for the master at another address is told of this one by running, on that node:\n  \
             saltern join --master {address} --fingerprint {}",
            state.keys.fingerprint()?
        ));
    }
    witnesses::warning(&state, &restoration.first).into_iter().for_each(|warning| job.note(warning));
    job.note("Nodes that joined after the backup are not known here: run `saltern reset` on each, and join it again.");
    Ok(())
}
