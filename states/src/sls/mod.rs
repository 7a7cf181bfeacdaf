//! From SLS files to the states of a plan.

mod accumulators;
mod content;
mod declare;
mod load;
mod lower;
mod order;
mod owners;
mod part;
mod privacy;
mod requisites;

use std::cell::OnceCell;

pub use load::{MAX_INCLUDE_DEPTH, absolute_name};
use saltern_model::{
    Plan,
    action::{Action, Refusal},
    plan::Content,
};

use self::lower::Step;
use crate::{
    Node, Pillar,
    error::{Error, Result},
    files::Files,
    jinja::{Engine, Renderer, Secrets},
    room::{Room, size_of_content},
    top::Listed,
};

const MAX_STATES: usize = 50_000;

/// Whom a plan is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach<'a> {
    Node,
    /// The part of a node's plan that these SLS stand for.
    Part {
        sls: &'a [String],
        is_all_loaded: bool,
    },
    Cluster,
}

/// Built-in templates have a copy of the pillar to themselves, which an operator's cannot change.
pub struct Renderers<'a> {
    engine: &'a Engine,
    node: &'a Node,
    pillar: &'a Pillar,
    secrets: &'a Secrets,
    builtin: OnceCell<Renderer<'a>>,
    own: OnceCell<Renderer<'a>>,
}

impl<'a> Renderers<'a> {
    pub fn new(engine: &'a Engine, node: &'a Node, pillar: &'a Pillar, secrets: &'a Secrets) -> Self {
        Self { engine, node, pillar, secrets, builtin: OnceCell::new(), own: OnceCell::new() }
    }

    pub fn files(&self) -> &'a Files {
        self.engine.files()
    }

    /// While linting, notes the error and gives `None`.
    fn tolerate<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        self.engine.tolerate(outcome)
    }

    /// Leaves a confined error of an operator's state to fail that state alone, when it runs. Any other stops
    /// the compilation, and `lint` lists both kinds.
    fn fail(&self, step: &mut Step, error: Error) -> Result<()> {
        if !error.is_confined() || step.file.builtin || is_of_cluster(step) || self.engine.is_linting() {
            return self.tolerate::<()>(Err(error)).map(drop);
        }
        step.state.content = Content::Missing(error.to_string());
        Ok(())
    }

    /// Whether Python in the tree has a state module of this name.
    fn defines(&self, module: &str) -> bool {
        let files = self.files();
        let renames = |line: &str| {
            line.starts_with("__virtualname__") && line.split(['"', '\'']).any(|it| it == module)
        };
        files.paths().filter_map(|path| Some((path, path.strip_prefix("_states/")?))).any(|(path, name)| {
            name.split(['.', '/']).next() == Some(module)
                || files.text(path).ok().flatten().is_some_and(|text| text.lines().any(renames))
        })
    }

    pub fn for_file(&self, path: &str) -> &Renderer<'a> {
        match self.files().is_builtin(path) {
            true => {
                self.builtin.get_or_init(|| self.engine.builtin_renderer(&self.pillar.data, self.secrets))
            }
            false => self.own(),
        }
    }

    fn own(&self) -> &Renderer<'a> {
        let Pillar { data, keys, .. } = self.pillar;
        self.own.get_or_init(|| self.engine.renderer(self.node, data, keys.clone(), self.secrets))
    }
}

pub fn compile(renderers: &Renderers, roots: &[Listed], reach: Reach) -> Result<Plan> {
    let loaded = load::load(renderers, roots)?;
    let mut excluded = lower::excluded(&loaded)?;
    let room = Room::new("the plan for one node");
    let mut steps = lower::lower(renderers, &loaded, &room)?;
    let is_all_loaded = !matches!(reach, Reach::Part { is_all_loaded: false, .. });
    requisites::resolve(renderers, &mut steps, &loaded, is_all_loaded, &room)?;
    if let Reach::Part { sls: names, .. } = reach {
        excluded.extend(part::left_alone(&steps));
        steps = part::select(renderers.files(), steps, &loaded, names)?;
    }
    accumulators::gather(renderers, &mut steps)?;
    let mut actions = Vec::new();
    for step in &mut steps {
        let has_template = step.state.args.get("template").is_some_and(|engine| engine == "jinja");
        renderers.tolerate(check_reach(step, reach))?;
        renderers.tolerate(lower::take_guards(step))?;
        let filled = content::fill(renderers, &mut step.state, &step.file.path)
            .and_then(|()| room.take(size_of_content(&step.state.content)));
        filled.map_err(|error| step.blame(error)).or_else(|error| renderers.fail(step, error))?;
        actions.push(match Action::sift(&mut step.state, has_template) {
            Ok(action) => Some(action),
            Err(refusals) => {
                for refusal in refusals {
                    let error = match refusal {
                        Refusal::Gap(reason) => step.error(reason).confined(),
                        Refusal::NoFunction(reason) if renderers.defines(&step.state.module) => {
                            step.error(reason).confined()
                        }
                        Refusal::NoFunction(reason) | Refusal::Mistake(reason) => step.error(reason),
                    };
                    renderers.fail(step, error)?;
                }
                None
            }
        });
    }
    privacy::mark(renderers, &mut steps);
    owners::check(renderers, &steps, actions)?;
    Ok(Plan { states: order::arrange(steps)?, excluded, ..Plan::default() })
}

fn is_of_cluster(step: &Step) -> bool {
    matches!(step.state.module.as_str(), "kubernetes" | "helm")
}

fn check_reach(step: &Step, reach: Reach) -> Result<()> {
    let sls = &step.state.origin.sls;
    match (reach, is_of_cluster(step)) {
        (Reach::Node | Reach::Part { .. }, true) => Err(step.error(format!(
            "Kubernetes objects and Helm releases belong to the cluster, not to a node: list `{sls}` under `cluster:` in top.sls"
        ))),
        (Reach::Cluster, false) => Err(step.error(
            "an SLS under `cluster:` in top.sls holds only kubernetes and helm states: move this one to an SLS under `base:`",
        )),
        _ => Ok(()),
    }
}
