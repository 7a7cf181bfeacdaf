//! From SLS files to the states of a plan.

mod content;
mod declare;
mod load;
mod lower;
mod order;
mod owners;
mod requisites;

use std::cell::OnceCell;

pub use load::{MAX_INCLUDE_DEPTH, absolute_name};
use saltern_model::Plan;
use serde_json::Value;

use self::lower::Step;
use crate::{
    Node,
    error::Result,
    files::Files,
    jinja::{Engine, Renderer, Secrets},
    room::{Room, size_of_content},
    top::Listed,
};

const MAX_STATES: usize = 50_000;

/// Whom a plan is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Node,
    Cluster,
}

/// Built-in templates have a copy of the pillar to themselves, which an operator's cannot change.
pub struct Renderers<'a> {
    engine: &'a Engine,
    node: &'a Node,
    pillar: &'a Value,
    secrets: &'a Secrets,
    builtin: OnceCell<Renderer<'a>>,
    own: OnceCell<Renderer<'a>>,
}

impl<'a> Renderers<'a> {
    pub fn new(engine: &'a Engine, node: &'a Node, pillar: &'a Value, secrets: &'a Secrets) -> Self {
        Self { engine, node, pillar, secrets, builtin: OnceCell::new(), own: OnceCell::new() }
    }

    pub fn files(&self) -> &'a Files {
        self.engine.files()
    }

    pub fn for_file(&self, path: &str) -> &Renderer<'a> {
        let renderer = if self.files().is_builtin(path) { &self.builtin } else { &self.own };
        renderer.get_or_init(|| self.engine.renderer(self.node, self.pillar, self.secrets))
    }
}

pub fn compile(renderers: &Renderers, roots: &[Listed], reach: Reach) -> Result<Plan> {
    let loaded = load::load(renderers, roots)?;
    let excluded = lower::excluded(&loaded)?;
    let room = Room::new("the plan for one node");
    let mut steps = lower::lower(&loaded, &room)?;
    requisites::resolve(&mut steps, &loaded, &room)?;
    for step in &mut steps {
        check_reach(step, reach)?;
        lower::take_guards(step)?;
        content::fill(renderers, &mut step.state, &step.file.path)
            .and_then(|()| room.take(size_of_content(&step.state.content)))
            .map_err(|error| step.blame(error))?;
    }
    owners::check(&steps)?;
    Ok(Plan { states: order::arrange(steps)?, excluded, ..Plan::default() })
}

fn check_reach(step: &Step, reach: Reach) -> Result<()> {
    let sls = &step.state.origin.sls;
    match (reach, matches!(step.state.module.as_str(), "kubernetes" | "helm")) {
        (Reach::Node, true) => Err(step.error(format!(
            "Kubernetes objects and Helm releases belong to the cluster, not to a node: list `{sls}` under `cluster:` in top.sls"
        ))),
        (Reach::Cluster, false) => Err(step.error(
            "an SLS under `cluster:` in top.sls holds only kubernetes and helm states: move this one to an SLS under `base:`",
        )),
        _ => Ok(()),
    }
}
