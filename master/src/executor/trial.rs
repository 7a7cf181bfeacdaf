//! The record of a node that is trying a revision, which outlasts the job and the master.

use std::time::Duration;

use futures::future::BoxFuture;
use saltern_model::{
    Digest, NodeName,
    job::{Trial, TrialOutcome},
};

use super::{Executor, health::Vitals, step::Step};
use crate::{Error, error::Result, ledger::Baseline};

/// For what an earlier try broke, and this one may have started again.
const RECOVERY: Duration = Duration::from_secs(20);

impl Executor {
    /// Records that the node is trying the revision before it gets it, and afterwards how that went.
    ///
    /// Harm can outlast a rollback. So each try is held to the node's health before the first, or else a
    /// second one would find nothing left to break, and pass.
    pub(super) async fn on_trial(
        &self,
        step: &Step,
        name: &NodeName,
        revision: Digest,
        work: BoxFuture<'_, Result<()>>,
    ) -> Result<()> {
        let (former, earlier) = {
            let state = self.ledger.read();
            let record = state.node(name)?.1;
            (record.trial, record.trial.map(|_| record.baseline.clone()).unwrap_or_default())
        };
        let vitals = || Box::pin(Vitals::of(&self.ledger, &self.agents, name));
        let found = vitals().await.map(|it| it.baseline()).unwrap_or_default();
        let baseline = found.union(&earlier);
        let trial = |outcome| Some(Trial { revision, outcome });
        self.ledger.note_trial(name, trial(TrialOutcome::Pending), baseline.clone()).await?;

        let is_as_before = || async {
            vitals().await?.loss_since(&baseline, name).map_or(Ok(()), |loss| {
                Err(Error::Harmed(format!(
                    "{loss}\nAn earlier change did that, and it is still so. Undo it on {name}, by hand or with a \
                     state, and run this again"
                )))
            })
        };
        let mut result = work.await;
        if result.is_ok() && baseline != found {
            result = step.retry_for(RECOVERY, is_as_before).await;
        }
        let (trial, baseline) = match &result {
            Ok(()) => (None, Baseline::default()),
            Err(Error::Unanswered(_) | Error::Replan(_)) => (former, earlier),
            Err(error) => match (is_as_before().await, error) {
                (Ok(()), Error::Harmed(_)) => (trial(TrialOutcome::Harmed), Baseline::default()),
                (Ok(()), _) => (trial(TrialOutcome::Failed), Baseline::default()),
                (Err(Error::Unanswered(_)), _) => (trial(TrialOutcome::CutOff), baseline),
                (Err(_), _) => (trial(TrialOutcome::Harmed), baseline),
            },
        };
        let noted = self.ledger.note_trial(name, trial, baseline).await;
        result.and(noted)
    }
}
