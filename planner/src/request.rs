//! What a command asks for, as data.

use saltern_model::{Digest, NodeName, job::Batch};

use crate::Work;

pub type StageId = usize;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Request {
    pub stages: Vec<Stage>,
    /// The operator's limit on how many workers are worked on, and how many nodes are out, at a time.
    pub batch: Option<Batch>,
    pub tolerates: Tolerance,
}

/// What a job goes on after. Nothing goes on after risky work has failed, or its node has fallen silent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tolerance {
    #[default]
    Nothing,
    /// A node that does not answer, and so was not touched.
    Absence,
    /// That, and a repair that fails.
    Failure,
}

/// One kind of work, on each of some nodes or once for the cluster.
#[derive(Debug, Clone, PartialEq)]
pub struct Stage {
    pub work: Work,
    /// `None`: once, for the cluster.
    pub nodes: Option<Vec<NodeName>>,
    /// It begins once these are over, however they went.
    pub after: Vec<StageId>,
    /// It is skipped unless these succeeded.
    pub needs: Vec<StageId>,
    /// Its nodes are inspected and repaired along with that stage's. Only risky work waits.
    pub beside: Option<StageId>,
    /// Healthy nodes are taken one at a time, even to repair them.
    pub is_serial: bool,
    /// What is being proved, if the work releases a config, trees, a bundle or a saltern.
    pub revision: Option<Digest>,
}

impl Request {
    pub fn new(tolerates: Tolerance, batch: Option<Batch>) -> Self {
        Self { stages: Vec::new(), batch, tolerates }
    }

    /// Adds work for the cluster.
    pub fn once(&mut self, work: Work) -> Added<'_> {
        self.add(work, None)
    }

    /// Adds work for each of the nodes.
    pub fn each<'a>(&mut self, work: Work, nodes: impl IntoIterator<Item = &'a NodeName>) -> Added<'_> {
        self.add(work, Some(nodes.into_iter().cloned().collect()))
    }

    fn add(&mut self, work: Work, nodes: Option<Vec<NodeName>>) -> Added<'_> {
        let (id, after, needs) = (self.stages.len(), Vec::new(), Vec::new());
        self.stages.push(Stage { work, nodes, after, needs, beside: None, is_serial: false, revision: None });
        Added { id, stage: &mut self.stages[id] }
    }
}

/// A stage that has just been added.
pub struct Added<'a> {
    pub id: StageId,
    stage: &'a mut Stage,
}

impl Added<'_> {
    pub fn after(self, stages: impl IntoIterator<Item = StageId>) -> Self {
        self.stage.after.extend(stages);
        self
    }

    pub fn needs(self, stages: impl IntoIterator<Item = StageId>) -> Self {
        self.stage.needs.extend(stages);
        self
    }

    pub fn beside(self, stage: StageId) -> Self {
        self.stage.beside = Some(stage);
        self
    }

    pub fn serial(self) -> Self {
        self.stage.is_serial = true;
        self
    }

    pub fn proving(self, revision: Option<Digest>) -> Self {
        self.stage.revision = revision;
        self
    }
}
