//! `saltern restore`: etcd begins again as one member, and the other nodes are gathered round it.

mod rebuild;
pub mod restoration;

use std::{sync::Arc, time::Duration};

pub use rebuild::Rebuild;
use restoration::{Restoration, has_quorum};
pub use restoration::{is_unfinished, standing};
use saltern_api::{Origin, Recovery, Stage};
use saltern_model::{NodeName, Role, action::cluster::EtcdPhase};
use saltern_pillar::inventory::{Entry, Membership};
use saltern_wire::protocol::{Mode, Order, Scope};

use super::{
    cluster::Cluster,
    converge::{Converge, Source},
    membership, take_turn,
};
use crate::{
    Error, Master, Renderer,
    clients::kube::{Kube, objects::Extent},
    error::{Result, fail, refuse},
    executor::{Graph, Job, Step},
    lock,
};

/// Longer than an agent pauses between two tries to reach the master.
const RECONNECTING: Duration = Duration::from_secs(10);
const API_PATIENCE: Duration = Duration::from_secs(120);

pub fn start(master: &Arc<Master>, user: &str, Recovery { origin, preview }: Recovery) -> Result<Arc<Job>> {
    let (title, first) = match &origin {
        Origin::Backup(id) => {
            match Restoration::read(&master.ledger)?.filter(|begun| begun.backup == Some(*id)) {
                Some(begun) if begun.finished => refuse!(
                    "this backup was restored here already, and the cluster has gone on since: to go back to it \
                 again, run `saltern reset` on every control-plane node first"
                ),
                Some(begun) => ("restore".to_owned(), begun.first),
                None => refuse!("this master did not begin from that backup: run `saltern reset` here first"),
            }
        }
        Origin::Member(name) => {
            master.ledger.read().node(name)?;
            (format!("restore --from-member {name}{}", if preview { " --test" } else { "" }), name.clone())
        }
    };
    master.start_job(title, user, move |master, job| async move {
        let (master, first) = (&*master, &first);
        let Some(_turn) = take_turn(master, &job).await else { return Ok(()) };
        let renderer = &Renderer::of(master)?;
        if matches!(origin, Origin::Member(_)) {
            let choose = |step| choose(master, step, renderer, first, preview);
            if job.alone(&format!("Check that etcd needs {first}'s data"), choose).await.is_none() {
                return Ok(());
            }
        }
        if preview { Ok(()) } else { gather(master, &job, renderer, first).await }
    })
}

/// Makes `name` the member that etcd begins again from, unless an earlier run has.
async fn choose(
    master: &Master,
    step: Step,
    renderer: &Renderer,
    name: &NodeName,
    preview: bool,
) -> Result<()> {
    let unfinished = Restoration::read(&master.ledger)?.filter(|begun| !begun.finished);
    let entry = master.ledger.read().node(name)?.0.clone();
    if !entry.etcd.phase.restores() {
        if has_quorum(&master.etcd()?).await {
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
            fail!("{name} is not a voting member of etcd: choose one that `saltern status` shows as such");
        }
        check_data(Converge { master, step: &step, name }, renderer, entry).await?;
    }
    if preview {
        step.job.note(format!(
            "etcd would begin again from {name}'s data, of which a copy is kept. Writes that only the other \
             members had would be lost. Those members would join afresh, each once it answers."
        ));
        return Ok(());
    }
    Restoration::begin(&master.ledger, name, None)
}

/// Has the node preview its part, so that nobody is put out for a member that has no data either.
async fn check_data(node: Converge<'_>, renderer: &Renderer, entry: Entry) -> Result<()> {
    let Converge { master, name, .. } = node;
    let agent = node.agent().await?;
    let etcd = Membership { phase: EtcdPhase::Survivor, tag: membership::new_tag(), ..Default::default() };
    let (rendering, peers) = {
        let state = master.ledger.read();
        let (entry, facts) = (Entry { etcd, ..entry }, &state.node(name)?.1.facts);
        (renderer.supposing(master, &state, &state.config, name, &entry, facts)?, state.peers_serial)
    };
    let plan = crate::blocking(move || rendering.plan()).await?;
    let report = agent.run(Order::Run { plan, mode: Mode::Preview(Scope::Everything), peers }, drop).await?;
    match report.failures().find(|result| result.sls == "saltern.etcd") {
        Some(failure) => fail!("on {name}, {}. Nothing was changed", failure.comment.trim_end()),
        None => Ok(()),
    }
}

async fn gather(master: &Master, job: &Arc<Job>, renderer: &Renderer, first: &NodeName) -> Result<()> {
    let (others, publishes) = {
        let state = master.ledger.read();
        let is_joined = |name| state.records.get(name).is_some_and(|record| record.stage == Stage::Joined);
        let others = state.inventory.nodes.iter().filter(|(name, _)| *name != first && is_joined(*name));
        let others: Vec<_> = others.map(|(name, entry)| (name.clone(), entry.roles.clone())).collect();
        (others, state.config.api.dns.is_some())
    };
    let names: &Vec<_> = &others.iter().map(|(name, _)| name).chain([first]).cloned().collect();
    let away = &std::sync::Mutex::new(Vec::new());
    // A node that is away is no failure: it is why there is a restore.
    let converge = move |step: Step, name| async move {
        let converged = async {
            master.agents.wait_for(name, RECONNECTING).await?;
            Converge { master, step: &step, name }.run(Source::Fresh(renderer)).await
        };
        match converged.await {
            Err(Error::Unanswered(_)) => lock(away).push(name.clone()),
            other => other?,
        }
        Ok(())
    };

    let mut graph = Graph::default();
    let restore = |step| restore_etcd(master, step, renderer, first);
    let restored = graph.step(format!("Restore etcd on {first}"), restore).on(first).id;
    let mut control_plane = Vec::new();
    for (name, roles) in &others {
        if roles.contains(&Role::Etcd) {
            // At once, since until then its API server may answer from the former cluster.
            let stop = move |step| converge(step, name);
            let stopped =
                graph.step(format!("Stop the former etcd on {name}, if it answers"), stop).on(name).id;
            let admit = move |step| async move {
                if lock(away).contains(name) {
                    return Ok(());
                }
                membership::admit(Converge { master, step: &step, name }, renderer).await
            };
            let title = format!("Add {name} to etcd, if it answers");
            control_plane.push(graph.step(title, admit).on(name).needs([restored, stopped]).id);
        }
    }
    let members = control_plane.clone();
    for (name, roles) in others.iter().filter(|(_, roles)| !roles.contains(&Role::Etcd)) {
        let step = graph.step(format!("Converge {name}, if it answers"), move |step| converge(step, name));
        step.on(name).needs([restored]);
        if roles.contains(&Role::ControlPlane) {
            control_plane.push(step.after(members.iter().copied()).id);
        }
    }
    let check = |step: Step| async move {
        step.patiently(API_PATIENCE, || Kube::connect(&master.ledger)).await?;
        let cluster = Cluster::new(master, &step);
        cluster.register(names).await?;
        cluster.apply_objects(renderer, Extent::Everything).await
    };
    graph.step("Check the Nodes and the cluster's objects", check).needs([restored]).after(control_plane);
    if publishes {
        let publish = |step| async move { Cluster::new(master, &step).publish_name().await };
        graph.step("Publish the API's name", publish).needs([restored]);
    }

    if !job.run(graph).await? {
        job.note("Mend the cause above, then run the same command again: it goes on from here.");
        return Ok(());
    }
    let restoration = Restoration::finish(master)?;
    let mut away = lock(away).clone();
    away.sort();
    farewell(master, job, &restoration, &away)
}

async fn restore_etcd(master: &Master, step: Step, renderer: &Renderer, name: &NodeName) -> Result<()> {
    Converge { master, step: &step, name }.run(Source::Fresh(renderer)).await?;
    if master.ledger.read().node(name)?.0.etcd.phase != EtcdPhase::Voter {
        fail!("etcd on {name} does not answer: look at `journalctl -u etcd` there");
    }
    Ok(())
}

fn farewell(master: &Master, job: &Job, restoration: &Restoration, away: &[NodeName]) -> Result<()> {
    let state = master.ledger.read();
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
    job.note("Nodes that joined after the backup are not known here: run `saltern reset` on each, and join it again.");
    Ok(())
}
