//! `certs rotate`: replace a key in three stages, none of which is left before every node has it.

mod secrets;
mod tokens;

use std::{sync::Arc, time::Duration};

use saltern_api::{Phase, Rotate, Rotated, Stage};
use saltern_model::{NodeName, Role};

use super::{
    converge::{Converge, Source},
    gate::Health,
    kubelets::Turn,
    take_turn,
};
use crate::{
    Master, Renderer, blocking,
    clients::kube,
    error::{Result, fail, refuse},
    executor::{Graph, Job, Step},
    ledger::State,
};

pub fn start(master: &Arc<Master>, user: &str, asked: Rotate) -> Result<Arc<Job>> {
    if asked.what != Rotated::ServiceAccountKey
        && (asked.grace_seconds.is_some() || asked.reissue_token_secrets)
    {
        refuse!("--grace and --reissue-token-secrets are for service-account-key: leave them out");
    }
    master.ledger.read().keys.phase_of(asked.what)?;
    let title = format!("certs rotate {}{}", asked.what, if asked.preview { " --test" } else { "" });
    master.start_job(title, user, |master, job| async move {
        if asked.preview {
            return preview(&master, &job, &asked).await;
        }
        let Some(_turn) = take_turn(&master, &job).await else { return Ok(()) };
        rotate(&master, &job, &Renderer::of(&master)?, &asked).await
    })
}

async fn rotate(master: &Master, job: &Arc<Job>, renderer: &Renderer, asked: &Rotate) -> Result<()> {
    let what = asked.what;
    let keys = || master.ledger.read().keys.clone();
    if keys().phase_of(what)?.is_none() {
        let begin = |step| async move {
            check(master, &step, asked).await?;
            let keys = keys();
            let begun = blocking(move || keys.begin(what)).await?;
            master.ledger.write().put_keys(begun)
        };
        let Some(()) = job.alone("Make the new key", begin).await else { return Ok(()) };
    }
    while let Some(phase) = keys().phase_of(what)? {
        if !job.run(stage(master, renderer, asked, phase).await?).await? {
            job.note(format!(
                "The rotation stays at \"{phase}\", where the cluster works. \
                 Mend or remove the node that failed, then run `saltern certs rotate {what}` again."
            ));
            return Ok(());
        }
        let next = keys().advance()?;
        master.ledger.write().put_keys(next)?;
    }
    job.note(consequences(what));
    Ok(())
}

/// All that must be done before `phase` is left. The nodes are listed after the keys have entered it,
/// so one that enrolls later gets no earlier stage.
async fn stage<'a>(
    master: &'a Master,
    renderer: &'a Renderer,
    asked: &'a Rotate,
    phase: Phase,
) -> Result<Graph<'a>> {
    let health = Health::probe(master).await?;
    let (members, workers) = concerned(&master.ledger.read(), asked.what);
    let (sound, ailing): (Vec<_>, Vec<_>) = members.into_iter().partition(|name| health.is_sound(name));
    let mut graph = Graph::halting();
    let mut add = |name: NodeName, after: &[usize]| {
        let (title, node) = (format!("{phase} on {name}"), name.clone());
        let converge = move |step| async move {
            let node = Converge { master, step: &step, name: &name };
            let turn = if asked.what == Rotated::Ca { Turn::take(node).await } else { None };
            node.run(Source::Fresh(renderer)).await?;
            if let Some(turn) = turn {
                turn.settle().await;
            }
            Ok(())
        };
        graph.step(title, converge).on(&node).after(after.iter().copied()).id
    };

    // Members that are down go first and at once, since a quorum may need several of them.
    let mut last: Vec<_> = ailing.into_iter().map(|name| add(name, &[])).collect();
    let mut all = last.clone();
    for name in sound {
        last = vec![add(name, &last)];
        all.extend(&last);
    }
    for batch in workers.chunks(workers.len().div_ceil(10).max(1)) {
        last = batch.iter().map(|name| add(name.clone(), &last)).collect();
        all.extend(&last);
    }
    match (phase, asked.what) {
        (Phase::Switch, Rotated::EncryptionKey) => {
            let rewrite = move |step| async move { secrets::rewrite(master, &step).await };
            graph.step("Encrypt every Secret with the new key", rewrite).needs(all);
        }
        (Phase::Switch, Rotated::ServiceAccountKey) => {
            let grace = Duration::from_secs(asked.grace_seconds.unwrap_or(60));
            let replace = move |step| async move {
                tokens::replace(master, &step, asked.reissue_token_secrets, grace).await
            };
            graph.step("Give every pod a token of the new key", replace).needs(all);
        }
        (Phase::DropOld, Rotated::Ca) => {
            let forget = move |step| async move {
                kube::secrets::reset_aggregated_trust(
                    &super::cluster::connect_patiently(master, &step).await?,
                )
                .await
            };
            graph.step("Withdraw the old CA from aggregated API servers", forget).needs(all);
        }
        _ => {}
    }
    Ok(graph)
}

/// The nodes that hold the key: those of the control plane, and the others.
fn concerned(state: &State, what: Rotated) -> (Vec<NodeName>, Vec<NodeName>) {
    let is_staying = |name: &&NodeName| {
        state.records.get(*name).is_some_and(|record| matches!(record.stage, Stage::Joining | Stage::Joined))
    };
    let serves = |name: &NodeName| state.with_role(Role::ControlPlane).any(|(member, _)| member == name);
    let (members, others) = state.inventory.nodes.keys().filter(is_staying).cloned().partition(serves);
    (members, if what == Rotated::Ca { others } else { Vec::new() })
}

/// What would hold a rotation up halfway is found before it begins.
async fn check(master: &Master, step: &Step, asked: &Rotate) -> Result<()> {
    let (members, workers) = concerned(&master.ledger.read(), asked.what);
    for name in members.iter().chain(&workers) {
        if master.agents.wait_for(name, Duration::from_secs(3)).await.is_err() {
            fail!(
                "{name} is not connected, and must get the new key: start it, or run `saltern node remove {name}`"
            );
        }
    }
    if asked.what == Rotated::ServiceAccountKey {
        tokens::check_secrets(master, step, asked.reissue_token_secrets).await?;
    }
    Ok(())
}

async fn preview(master: &Master, job: &Arc<Job>, asked: &Rotate) -> Result<()> {
    let what = asked.what;
    let reached = master.ledger.read().keys.phase_of(what)?;
    job.alone("Check that nothing is in the way", |step| async move { check(master, &step, asked).await })
        .await;
    let (members, workers) = concerned(&master.ledger.read(), what);
    let members = members.iter().map(NodeName::as_str).collect::<Vec<_>>().join(", ");
    if let Some(phase) = reached {
        job.note(format!("This rotation is under way, and would go on at \"{phase}\"."));
    }
    for phase in Phase::ALL.into_iter().filter(|phase| Some(*phase) >= reached) {
        job.note(format!(
            "{phase}: would restart {} on {members}, one node at a time.",
            restarts(what, phase)
        ));
        match what {
            Rotated::Ca if !workers.is_empty() => {
                job.note(format!("  Then kubelet and kube-proxy on the other nodes ({}), a tenth at a time.", workers.len()));
            }
            Rotated::EncryptionKey if phase == Phase::Switch => job.note("  Then every Secret would be written again."),
            Rotated::ServiceAccountKey if phase == Phase::Switch => job.note(
                "  Then the kubelet would restart wherever a pod has an old token, and pods would get time to read the new.",
            ),
            _ => {}
        }
    }
    job.note("No pod would restart.");
    Ok(())
}

fn restarts(what: Rotated, phase: Phase) -> &'static str {
    match (what, phase) {
        (Rotated::Ca, _) => "kube-apiserver, kube-controller-manager, kube-scheduler, kubelet and kube-proxy",
        (Rotated::ServiceAccountKey, Phase::Switch) => "kube-apiserver and kube-controller-manager",
        _ => "kube-apiserver",
    }
}

fn consequences(what: Rotated) -> &'static str {
    match what {
        Rotated::EncryptionKey => {
            "The old key is gone, and earlier backups do not have the new one: take a backup."
        }
        Rotated::ServiceAccountKey => {
            "The old key is gone. Tokens that were copied out of the cluster no longer work: make new ones, and take a backup."
        }
        Rotated::Ca => {
            "The old CA is gone. Earlier kubeconfigs and certificates from the CSR API no longer work: make new ones, \
             and take a backup.\nRunning pods go on working, and trust the old CA too until they restart: \
             if its key has leaked, restart them."
        }
    }
}
