//! Passing a change of the inventory on to an API server.
//!
//! The operator's templates may fail on the new inventory, as one does that names a removed node. The
//! kubelets of removed machines are blocked all the same, by changing that alone in the released plan.

use saltern_model::{Plan, State};
use saltern_wire::protocol::Scope;

use super::{Converger, Node, Source};
use crate::{
    Error,
    error::Result,
    executor::{Inspection, Task},
};

const AUTHORIZERS: &str = "/etc/kubernetes/authorization.yaml";
const RELEASED: Source = Source::Released(Scope::Everything);

impl Converger<'_> {
    pub async fn inspect_api_server(&self, task: Task<'_>) -> Result<Inspection> {
        match self.examine(task, Source::Own).await {
            Err(Error::Render(_)) => self.examine(task, RELEASED).await,
            found => found,
        }
    }

    pub async fn update_api_server(&self, task: Task<'_>) -> Result<()> {
        let error = match self.apply(task, Source::Own).await {
            Err(Error::Render(error)) => error,
            outcome => return outcome,
        };
        let node = self.node(task)?;
        self.release_blocks(node).await?;
        self.apply(task, RELEASED).await?;
        Err(Error::Failed(format!(
            "{error}\n{} blocks the kubelets of removed machines, and otherwise keeps its former plan. Correct \
             the file, run `saltern highstate`, and then run this again",
            node.name
        )))
    }

    async fn release_blocks(&self, node: Node<'_>) -> Result<()> {
        let _lock = node.lock().await?;
        let mut release = node.released()?;
        let mut built_in = self.services.revisions.built_in_plan(node.name).await?;
        if let Some((old, new)) = authorizers(&mut release.plan).zip(authorizers(&mut built_in)) {
            old.content = std::mem::take(&mut new.content);
        }
        node.ledger.publish(node.name, release.draft()).await.map(drop)
    }
}

/// `None`: the operator has authorizers of their own.
fn authorizers(plan: &mut Plan) -> Option<&mut State> {
    plan.states.iter_mut().find(|state| state.origin.builtin && state.name == AUTHORIZERS)
}
