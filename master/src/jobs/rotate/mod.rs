//! `certs rotate`: replace a key in three phases, none of which is left before every node has it.

mod secrets;
mod tokens;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use saltern_api::{JobKind, Phase, Rotate, Rotated};
use saltern_model::{NodeName, Role};
use saltern_planner::{
    Change, Disruption, Effect, Tolerance, Work,
    requests::{self, Nodes},
};

use super::{
    cluster,
    converge::{Converger, Source},
    pods,
    services::Services,
    target,
};
use crate::{
    blocking,
    clients::kube,
    error::{Result, fail, refuse},
    executor::{Inspection, Job, Performer, Spec, Step, Task},
    ledger::State,
};

pub fn start(services: &Arc<Services>, user: &str, asked: Rotate) -> Result<Arc<Job>> {
    if asked.what != Rotated::ServiceAccountKey
        && (asked.grace_seconds.is_some() || asked.reissue_token_secrets)
    {
        refuse!("--grace and --reissue-token-secrets are for service-account-key: leave them out");
    }
    services.ledger.read().require_adopted("a rotation")?;
    services.ledger.read().keys.phase_of(asked.what)?;
    let spec = Spec::command(JobKind::Certs, format!("certs rotate {}", asked.what), user, asked.preview);
    services.start(spec, |services, job| async move { rotate(&services, &job, asked).await })
}

async fn rotate(services: &Services, job: &Arc<Job>, asked: Rotate) -> Result<()> {
    let (Services { ledger, executor, .. }, what) = (services, asked.what);
    let Some(_lock) = executor.locks.cluster(job).await else { return Ok(()) };
    let reached = ledger.read().keys.phase_of(what)?;
    if let Some(phase) = reached {
        job.note(format!("This rotation is under way, and goes on at \"{phase}\"."));
    }
    let (holders, everyone) = {
        let state = ledger.read();
        (holders(&state, what), target::staying(&state).cloned().collect::<Vec<_>>())
    };
    let request = requests::rotate(what, reached, &holders, &everyone);
    let rotating = Rotating { converger: Converger::new(services), asked, holders, everyone };
    let plan = executor.execute(job, request, &rotating).await?;
    let phase = ledger.read().keys.phase_of(what)?;
    match phase {
        _ if job.is_preview() => job.note("No pod would restart."),
        Some(phase) => job.note(format!(
            "The rotation stays at \"{phase}\", where the cluster works. \
             Mend or remove the node that failed, then run `saltern certs rotate {what}` again."
        )),
        None if plan.succeeded() => job.note(consequences(what)),
        None => {}
    }
    Ok(())
}

/// The nodes that hold the key.
fn holders(state: &State, what: Rotated) -> Nodes {
    let serves = |name: &NodeName| state.with_role(Role::ControlPlane).any(|(member, _)| member == name);
    target::split(state, target::staying(state).filter(|name| what == Rotated::Ca || serves(name)))
}

struct Rotating<'a> {
    converger: Converger<'a>,
    asked: Rotate,
    /// These two are as they were when the job began.
    holders: Nodes,
    everyone: Vec<NodeName>,
}

impl Performer for Rotating<'_> {
    fn inspect<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<Inspection>> {
        async move {
            match task.work {
                Work::MakeKey => self.check(task.step).await.map(|()| Inspection::default()),
                Work::Rotate(phase) => {
                    let node = self.converger.node(task)?;
                    let effect = match task.is_preview {
                        true => {
                            node.agent().await.map(|_| self.foresee(&node.ledger.read(), node.name, phase))?
                        }
                        false => self.converger.examine(task, Source::Own).await?.effect,
                    };
                    let restarts_kubelet = self.asked.what == Rotated::Ca && effect.change != Change::None;
                    Ok(if restarts_kubelet {
                        pods::with_kubelet_restart(node, effect).await
                    } else {
                        effect.into()
                    })
                }
                Work::ReplaceTokens => tokens::inspect(self.converger.node(task)?).await,
                _ => task.as_declared(),
            }
        }
        .boxed()
    }

    fn perform<'a>(&'a self, task: Task<'a>) -> BoxFuture<'a, Result<()>> {
        async move {
            let (services, step, what) = (self.converger.services, task.step, self.asked.what);
            let ledger = &services.ledger;
            self.bring_newcomers_along(task).boxed().await?;
            match task.work {
                Work::MakeKey => {
                    self.check(step).await?;
                    let keys = ledger.read().keys.clone();
                    let begun = blocking(move || keys.begin(what)).await?;
                    ledger.write().put_keys(begun)
                }
                Work::Rotate(_) if what == Rotated::Ca && task.allowed.change != Change::None => {
                    let converge =
                        self.converger.apply(task, Source::Own).map(|applied| applied.map(|()| true));
                    pods::sparing(self.converger.node(task)?, converge).boxed().await
                }
                Work::Rotate(_) => self.converger.apply(task, Source::Own).await,
                Work::RewriteSecrets => secrets::rewrite(ledger, step).boxed().await,
                Work::ReissueTokenSecrets => {
                    tokens::reissue(ledger, step, self.asked.reissue_token_secrets).boxed().await
                }
                Work::ReplaceTokens => tokens::replace(self.converger.node(task)?).boxed().await,
                Work::AwaitTokens => {
                    let grace = Duration::from_secs(self.asked.grace_seconds.unwrap_or(60));
                    step.waiting(humantime::format_duration(grace).to_string());
                    step.sleep(grace).await
                }
                Work::WithdrawOldCa => {
                    let kube = cluster::connect(ledger, step).boxed().await?;
                    kube::secrets::reset_aggregated_trust(&kube).boxed().await
                }
                Work::FinishPhase(_) => {
                    if what == Rotated::Ca {
                        // `cluster-info` lists the CAs of this phase.
                        self.converger.perform(Task { work: Work::ApplyObjects, ..task }).await?;
                    }
                    let next = ledger.read().keys.advance()?;
                    ledger.write().put_keys(next)
                }
                _ => task.unknown(),
            }
        }
        .boxed()
    }
}

impl Rotating<'_> {
    /// What would hold a rotation up halfway is found before it begins.
    async fn check(&self, step: &Step) -> Result<()> {
        let Services { ledger, agents, .. } = self.converger.services;
        for name in self.holders.all() {
            if agents.wait_for(name, Duration::from_secs(3)).await.is_err() {
                fail!(
                    "{name} is not connected, and must get the new key: start it, or run `saltern node remove {name}`"
                );
            }
        }
        if self.asked.what == Rotated::ServiceAccountKey {
            tokens::check_secrets(ledger, step, self.asked.reissue_token_secrets).await?;
        }
        Ok(())
    }

    /// What a phase does to a node that has not drifted.
    fn foresee(&self, state: &State, name: &NodeName, phase: Phase) -> Effect {
        let disrupts = match (self.asked.what, phase) {
            _ if !state.with_role(Role::ControlPlane).any(|(member, _)| member == name) => {
                Disruption::empty()
            }
            (Rotated::Ca, _) | (Rotated::ServiceAccountKey, Phase::Switch) => {
                Disruption::API | Disruption::CONTROLLERS
            }
            _ => Disruption::API,
        };
        Effect { change: Change::Plan, disrupts, drains: false }
    }

    /// Work that counts on every node having got so far must count those that have joined meanwhile too.
    async fn bring_newcomers_along(&self, task: Task<'_>) -> Result<()> {
        let Services { ledger, executor, .. } = self.converger.services;
        let Some(work) = requests::presupposed_in_rotation(task.work) else { return Ok(()) };
        let newcomers = {
            let state = ledger.read();
            let new_among = |now: Vec<&NodeName>, known: BTreeSet<&NodeName>| {
                target::split(&state, now.into_iter().filter(|name| !known.contains(name)))
            };
            match work {
                Work::ReplaceTokens => {
                    new_among(target::staying(&state).collect(), self.everyone.iter().collect())
                }
                _ => {
                    new_among(holders(&state, self.asked.what).all().collect(), self.holders.all().collect())
                }
            }
        };
        let request = requests::rolling(work, &newcomers, None, Tolerance::Nothing, None);
        if !executor.execute(&task.step.job, request, self).await?.succeeded() {
            fail!("a node that has joined meanwhile did not get this far");
        }
        Ok(())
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
