//! `highstate` and `apply`: converge many nodes in a safe order, or preview that.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    channel::mpsc,
    stream::{self, BoxStream},
};
use saltern_api::{Batch, Rollout, Stage};
use saltern_model::{NodeName, Role, action::cluster::EtcdPhase};
use saltern_pillar::config::Config;

use super::{
    cluster::Cluster,
    config,
    converge::{Converge, Source},
    gate::Health,
    membership, select,
};
use crate::{
    Master, Renderer,
    clients::kube::objects::Extent,
    error::{Result, fail},
    executor::{Graph, Halt, Job, locks::Turn},
};

/// How long the last workers of a highstate may keep the next highstate from all the others.
const STRAGGLING: Duration = Duration::from_secs(5);

pub fn start(master: &Arc<Master>, user: &str, rollout: Rollout) -> Result<Arc<Job>> {
    // What is refused is refused here, before there is a job.
    let proposed = rollout.proposal.as_ref().map(|proposal| config::check(proposal, master)).transpose()?;
    let renderer = Renderer::of(master)?;
    let names = select(master, &renderer, &rollout.target)?;
    let verb = if proposed.is_some() { "apply".to_owned() } else { format!("highstate {}", rollout.target) };
    let title = if rollout.preview { format!("{verb} --test") } else { verb };
    master.start_job(title, user, |master, job| async move {
        if rollout.preview {
            let config = proposed.unwrap_or_else(|| master.ledger.read().config.clone());
            return preview(&master, &job, &renderer, &names, &config).await;
        }
        let Some((mut turn, has_waited)) = take_turn(&master, &job, &rollout).await else { return Ok(()) };
        // The job that went before may have had newer trees, which older ones must not undo.
        let renderer = if has_waited { Renderer::of(&master)? } else { renderer };
        if let Some(proposal) = &rollout.proposal {
            config::adopt(proposal, &master, true).await?;
        }
        // Nodes may have joined or left while this job waited for its turn.
        let names = select(&master, &renderer, &rollout.target)?;
        roll_out(&master, &job, &renderer, &names, &rollout, &mut turn).await
    })
}

/// Says too whether the job had to wait.
async fn take_turn(master: &Master, job: &Arc<Job>, rollout: &Rollout) -> Option<(Turn, bool)> {
    let (locks, is_change) = (&master.locks, rollout.proposal.is_some());
    if let Some(turn) =
        if is_change { locks.rollout.try_take(job).map(Turn::from) } else { locks.try_highstate(job) }
    {
        return Some((turn, false));
    }
    let wait = |step| async move {
        Ok(if is_change { locks.rollout.take(&step).await.into() } else { locks.highstate(&step).await })
    };
    job.alone("Wait for an earlier job", wait).await.map(|turn| (turn, true))
}

/// The nodes by the part that they play in a rollout, each list in the order that it is taken in.
#[derive(Default)]
struct Order<'a> {
    /// Members that are down or new. They go first, all at once: a quorum may need several of them.
    ailing: Vec<&'a NodeName>,
    /// One at a time.
    sound: Vec<&'a NodeName>,
    /// Also to be made etcd voters.
    entering: Vec<&'a NodeName>,
    /// Giving up a control-plane role, once the others have taken theirs.
    retiring: Vec<&'a NodeName>,
    workers: Vec<&'a NodeName>,
}

impl<'a> Order<'a> {
    async fn of(master: &Master, names: &'a [NodeName], config: &Config) -> Result<Self> {
        let core = [Role::ControlPlane, Role::Etcd];
        let is_core = |name| {
            let state = master.ledger.read();
            state.node(name).is_ok_and(|(entry, _)| core.iter().any(|role| entry.roles.contains(role)))
        };
        // Workers' order owes nothing to the control plane's health.
        let health = if names.iter().any(is_core) { Health::probe(master).await? } else { Health::default() };
        let state = master.ledger.read();
        let mut order = Self::default();
        for name in names {
            let Ok((entry, record)) = state.node(name) else { continue };
            if matches!(record.stage, Stage::Leaving | Stage::Revoked) {
                continue;
            }
            let wanted = config.roles(name, &entry.granted);
            if wanted.contains(&Role::Etcd) && entry.etcd.phase != EtcdPhase::Voter {
                order.entering.push(name);
            }
            let list = if core.iter().any(|role| entry.roles.contains(role) && !wanted.contains(role)) {
                &mut order.retiring
            } else if !core.iter().any(|role| wanted.contains(role)) {
                &mut order.workers
            } else if health.is_sound(name) {
                &mut order.sound
            } else {
                &mut order.ailing
            };
            list.push(name);
        }
        Ok(order)
    }
}

async fn roll_out(
    master: &Master,
    job: &Arc<Job>,
    renderer: &Renderer,
    names: &[NodeName],
    rollout: &Rollout,
    turn: &mut Turn,
) -> Result<()> {
    let config = master.ledger.read().config.clone();
    let order = Order::of(master, names, &config).await?;
    let mut graph = Graph::default();
    let is_change = rollout.proposal.is_some();
    graph.halt = if is_change { Halt::Failure } else { Halt::Harm };

    // Each step of the control plane follows those in `last`.
    let mut last: Vec<_> =
        order.ailing.iter().map(|name| add_converge(&mut graph, master, renderer, name, &[])).collect();
    let mut converged: Vec<_> = order.ailing.iter().copied().zip(last.clone()).collect();
    for &name in &order.sound {
        last = vec![add_converge(&mut graph, master, renderer, name, &last)];
        converged.push((name, last[0]));
    }
    for &name in &order.entering {
        let admit = move |step| async move {
            membership::admit(Converge { master, step: &step, name }, renderer).await
        };
        let own = converged.iter().filter(|(other, _)| *other == name).map(|(_, step)| *step);
        last = vec![graph.step(format!("Add {name} to etcd"), admit).on(name).needs(own).after(last).id];
    }
    let repoint = move |step| async move { membership::repoint(master, &step, renderer).await };
    if !order.entering.is_empty() || membership::expects_move(master) {
        last = vec![graph.step(membership::REPOINT, repoint).after(last).id];
    }
    for &name in &order.retiring {
        let wanted = config.roles(name, &master.ledger.read().node(name)?.0.granted).clone();
        let retire = move |step| async move {
            if !wanted.contains(&Role::ControlPlane)
                && let Some(reason) = Health::probe(master).await?.blocks_api_loss(name)
            {
                fail!("{reason}");
            }
            if !wanted.contains(&Role::Etcd) {
                membership::dismiss(master, &step, name).await?;
            }
            Converge { master, step: &step, name }.run(Source::Fresh(renderer)).await
        };
        last = vec![graph.step(format!("Take roles from {name}"), retire).on(name).needs(last).id];
    }
    if !order.retiring.is_empty() {
        last = vec![graph.step(membership::REPOINT, repoint).after(last).id];
    }

    // Workers need nothing of the control plane, but a new config is proved there first.
    let proved: &[usize] = if is_change { &last } else { &[] };
    let default = Batch::Percent(if is_change { 10 } else { 100 });
    graph.batch = Some(rollout.batch.unwrap_or(default).size(order.workers.len()));
    // Labels follow roles, which a node's own step settles. So each Node is seen to once that step is over.
    let (placing, placed) = mpsc::unbounded();
    for &name in [&order.ailing, &order.sound, &order.retiring].into_iter().flatten() {
        let _ = placing.unbounded_send(name.clone());
    }
    for &name in &order.workers {
        let placing = placing.clone();
        let converge = move |step| async move {
            let converged = Converge { master, step: &step, name }.run(Source::Fresh(renderer)).await;
            let _ = placing.unbounded_send(name.clone());
            converged
        };
        graph
            .step(format!("Converge {name}"), converge)
            .on(name)
            .after(proved.iter().copied())
            .batched()
            .may_straggle();
    }
    drop(placing);
    add_cluster_steps(&mut graph, master, renderer, names, None, &last, placed.boxed());
    graph.on_stragglers = Some((STRAGGLING, Box::new(|| turn.lead = None)));

    if job.run(graph).await? {
        let mut ledger = master.ledger.write();
        if is_change {
            ledger.update_meta(|meta| meta.is_rolling_out = false)?;
        }
        let joining: Vec<_> = names
            .iter()
            .filter(|name| ledger.node(name).is_ok_and(|(_, record)| record.stage == Stage::Joining))
            .collect();
        for name in joining {
            ledger.update_node(name, |_, record| record.stage = Stage::Joined)?;
        }
    }
    Ok(())
}

async fn preview(
    master: &Master,
    job: &Arc<Job>,
    renderer: &Renderer,
    names: &[NodeName],
    config: &Arc<Config>,
) -> Result<()> {
    let order = Order::of(master, names, config).await?;
    let mut graph = Graph::default();
    // Steps are listed in the order in which the real job would take the nodes.
    for name in [order.ailing, order.sound, order.retiring.clone(), order.workers].concat() {
        let look =
            move |step| async move { Converge { master, step: &step, name }.preview(renderer, config).await };
        graph.step(format!("Preview {name}"), look).on(name);
    }
    add_cluster_steps(
        &mut graph,
        master,
        renderer,
        names,
        Some(config),
        &[],
        stream::iter(names.to_vec()).boxed(),
    );
    job.run(graph).await?;
    if !order.entering.is_empty() || !order.retiring.is_empty() {
        for name in membership::remote_clients(master) {
            job.note(format!("kube-apiserver on {name} would restart each time that etcd's members change."));
        }
    }
    order.entering.iter().for_each(|name| job.note(format!("{name} would join etcd, first as a learner.")));
    order
        .retiring
        .iter()
        .for_each(|name| job.note(format!("{name} would give up roles, once the others have theirs.")));
    Ok(())
}

fn add_converge<'a>(
    graph: &mut Graph<'a>,
    master: &'a Master,
    renderer: &'a Renderer,
    name: &'a NodeName,
    after: &[usize],
) -> usize {
    let converge =
        move |step| async move { Converge { master, step: &step, name }.run(Source::Fresh(renderer)).await };
    graph.step(format!("Converge {name}"), converge).on(name).after(after.iter().copied()).id
}

/// The cluster's own objects belong to no node, so they go with a target that takes in a master's.
fn add_cluster_steps<'a>(
    graph: &mut Graph<'a>,
    master: &'a Master,
    renderer: &'a Renderer,
    names: &'a [NodeName],
    previewing: Option<&'a Config>,
    control_plane: &[usize],
    placed: BoxStream<'static, NodeName>,
) {
    let register = move |step| async move {
        Cluster { master, step: &step, previewing }.register_each(names, placed).await
    };
    graph.step("Check the Node objects", register).after(control_plane.iter().copied()).may_straggle();
    let state = master.ledger.read();
    if !state.with_role(Role::Master).any(|(name, _)| names.contains(name)) {
        return;
    }
    let apply = move |step| async move {
        Cluster { master, step: &step, previewing }.apply_objects(renderer, Extent::Everything).await
    };
    graph.step("Check the cluster's objects", apply).after(control_plane.iter().copied());
    if previewing.unwrap_or(&state.config).api.dns.is_some() {
        let publish =
            move |step| async move { Cluster { master, step: &step, previewing }.publish_name().await };
        graph.step("Check the API's DNS records", publish).after(control_plane.iter().copied());
    }
}
