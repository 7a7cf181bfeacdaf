//! `apply --renumber`, from the point where a rollout has had every node route both ranges.

use saltern_model::job::Batch;

use crate::{
    Effect, Request, Tolerance, Work,
    requests::{Nodes, roll},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Their former addresses go on answering.
    MoveServices,
    /// Gives a drained node its new ranges, and restarts the pods that are left on it.
    MoveNode,
    RetireAddresses,
    RecordMoves,
    /// Gives the node the plan that it would have in a cluster built with the new ranges.
    FinishNode,
    AddFamily,
    RecordRanges,
}

impl Step {
    pub(crate) fn title(self, node: &str) -> String {
        match self {
            Self::MoveServices => "Move the Services to the new ranges".into(),
            Self::MoveNode => format!("Renumber {node}"),
            Self::RetireAddresses => "Give up the former Service ranges".into(),
            Self::RecordMoves => "Record that every node is renumbered".into(),
            Self::FinishNode => format!("Finish the change of ranges on {node}"),
            Self::AddFamily => "Give dual-stack Services their second address".into(),
            Self::RecordRanges => "Record the new ranges".into(),
        }
    }

    pub(crate) fn converges(self) -> bool {
        matches!(self, Self::MoveNode | Self::FinishNode)
    }

    pub(crate) fn effect(self) -> Option<Effect> {
        (!self.converges()).then_some(Effect::NONE)
    }
}

/// What is left to do.
#[derive(Debug, Clone, Default)]
pub struct Asked {
    pub moves_services: bool,
    pub moving: Nodes,
    pub everyone: Nodes,
    pub adds_family: bool,
    pub publishes_name: bool,
    pub batch: Option<Batch>,
}

/// One node at a time, unless the operator allows more.
pub fn pace(batch: Option<Batch>) -> Option<Batch> {
    batch.or(Some(Batch::Nodes(1)))
}

/// Services move before nodes, so that each restarted pod has the new addresses. Nothing former is given up
/// before the last node has moved, so a node that is away stops the job.
pub fn request(asked: &Asked) -> Request {
    let mut request = Request::new(Tolerance::Nothing, pace(asked.batch));
    let once = |request: &mut Request, step, is_needed: bool, last: Vec<_>| match is_needed {
        true => vec![request.once(Work::Renumber(step)).needs(last).id],
        false => last,
    };
    let mut last = once(&mut request, Step::MoveServices, asked.moves_services, Vec::new());
    last = roll(&mut request, Work::Renumber(Step::MoveNode), &asked.moving, None, &last).into();
    last = once(&mut request, Step::RetireAddresses, asked.moves_services, last);
    last = once(&mut request, Step::RecordMoves, true, last);
    last = roll(&mut request, Work::Renumber(Step::FinishNode), &asked.everyone, None, &last).into();
    last = once(&mut request, Step::AddFamily, asked.adds_family, last);
    last = once(&mut request, Step::RecordRanges, true, last);
    request.once(Work::RegisterNodes).needs(last.clone());
    request.once(Work::ApplyObjects).needs(last.clone());
    if asked.publishes_name {
        request.once(Work::PublishName).needs(last);
    }
    request
}
