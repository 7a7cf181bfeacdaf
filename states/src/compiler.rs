use std::sync::Arc;

use saltern_model::{Plan, Secret};
use serde_json::Value;

use crate::{
    Inquiry, Pillar, Subject, Tree,
    error::Result,
    files::{BUILTIN_TOP, Files, TOP},
    jinja::{Engine, Secrets},
    pillar,
    sls::{self, Reach, Renderers},
    stack,
    top::{Listed, Top},
};

#[derive(Debug, Clone, Default)]
pub struct Sources {
    /// Whether the built-in tree stands beside `states`.
    pub builtin: bool,
    pub states: Tree,
    pub pillar: Tree,
}

/// All that is known of a node before anything is rendered for it.
#[derive(Clone, Default)]
pub struct Node {
    pub id: String,
    pub grains: Value,
    /// Goes under the reserved pillar key `saltern`.
    pub builtin: Option<Value>,
    pub secrets: Vec<Secret>,
    /// Pillar from the command line, which beats the files. Null for none.
    pub overrides: Value,
    /// Facts are untrusted there, so the pillar's top file sees no grain but `id`, and no pillar made from them.
    pub on_master: bool,
    /// Every node's id and grains, for `mine.get`.
    pub mine: Arc<Vec<(String, Value)>>,
    /// Answers what templates ask of the node. Without it they cannot ask.
    pub inquiry: Option<Arc<Inquiry>>,
    /// Whether each state of a plan is to have its arguments as they were written. Such a plan is only shown, so
    /// what its SLS say of states that are not loaded is no error.
    pub keeps_written: bool,
}

impl Node {
    fn check_inquiry(&self) -> Result<()> {
        self.inquiry.as_ref().map_or(Ok(()), |inquiry| inquiry.check())
    }
}

/// Compiles one pair of trees for any number of nodes. A template is parsed when first used, once.
pub struct Compiler {
    pub(crate) states: Engine,
    pub(crate) pillar: Engine,
}

impl Compiler {
    pub fn new(sources: Sources) -> Self {
        let builtin = if sources.builtin { Files::embedded() } else { Tree::default() };
        Self::with_builtin(builtin, sources)
    }

    pub(crate) fn with_builtin(builtin: Tree, sources: Sources) -> Self {
        Self {
            states: Engine::new(Files::new(builtin, sources.states)),
            pillar: Engine::new(Files::new(Tree::default(), sources.pillar)).discreet(),
        }
    }

    pub fn pillar(&self, node: &Node) -> Result<Pillar> {
        let secrets = Secrets::new(&node.secrets);
        let (data, keys) = guarded(&secrets, || pillar::compile(&self.pillar, node, &secrets))?;
        Ok(Pillar { data, secrets: secrets.list(), keys })
    }

    /// The plan from the top files' entries for this node.
    pub fn highstate(&self, node: &Node, pillar: &Pillar) -> Result<Plan> {
        let subject = Subject { id: &node.id, grains: &node.grains, pillar: &pillar.data };
        self.plan(node, pillar, Reach::Node, |renderers| listed(renderers, |top| top.matching(&subject)))
    }

    /// The plan from these SLS and what they include.
    pub fn apply(&self, node: &Node, pillar: &Pillar, sls: &[String]) -> Result<Plan> {
        self.plan(node, pillar, Reach::Node, |_| Ok(sls.iter().map(|name| Listed::named(name)).collect()))
    }

    /// These of the operator's SLS and what they include, with the states that those require and the services
    /// that watch them. The rest of the top file is read only if they do not compile without it.
    pub fn part(&self, node: &Node, pillar: &Pillar, sls: &[String]) -> Result<Plan> {
        let subject = Subject { id: &node.id, grains: &node.grains, pillar: &pillar.data };
        let compile = |tops: &'static [&str]| {
            self.plan(node, pillar, Reach::Part { sls, is_all_loaded: tops.contains(&TOP) }, |renderers| {
                let mut roots = Vec::new();
                for path in tops {
                    roots.extend(Top::read(renderers.for_file(path), path)?.matching(&subject));
                }
                Ok(roots.into_iter().chain(sls.iter().map(|name| Listed::named(name))).collect())
            })
        };
        compile(&[BUILTIN_TOP]).or_else(|alone| {
            node.check_inquiry()?;
            compile(&[BUILTIN_TOP, TOP]).or_else(|_| node.check_inquiry().and(Err(alone)))
        })
    }

    /// The cluster-wide plan, from the top files' `cluster:` lists.
    pub fn cluster(&self, node: &Node, pillar: &Pillar) -> Result<Plan> {
        // What one node says must not decide what the whole cluster has.
        let node = &Node { inquiry: None, ..node.clone() };
        self.plan(node, pillar, Reach::Cluster, |renderers| listed(renderers, |top| top.cluster))
    }

    /// The plan from all that the operator's top file lists, for any node, and that `is_wanted`.
    pub(crate) fn any_listed(
        &self,
        node: &Node,
        pillar: &Pillar,
        is_wanted: impl Fn(&str) -> bool + Send,
    ) -> Result<Plan> {
        self.plan(node, pillar, Reach::Node, move |renderers| {
            let all =
                Top::read(renderers.for_file(TOP), TOP)?.entries.into_iter().flat_map(|entry| entry.listed);
            Ok(all.filter(|listed| is_wanted(&listed.name)).collect())
        })
    }

    fn plan(
        &self,
        node: &Node,
        pillar: &Pillar,
        reach: Reach,
        roots: impl FnOnce(&Renderers) -> Result<Vec<Listed>> + Send,
    ) -> Result<Plan> {
        let secrets = Secrets::new(node.secrets.iter().chain(&pillar.secrets));
        let plan = guarded(&secrets, || {
            let renderers = Renderers::new(&self.states, node, pillar, &secrets);
            sls::compile(&renderers, &roots(&renderers)?, reach)
        });
        node.check_inquiry()?;
        Ok(Plan { secrets: secrets.list(), ..plan? })
    }
}

fn listed(renderers: &Renderers, choose: impl Fn(Top) -> Vec<Listed>) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for path in [BUILTIN_TOP, TOP] {
        listed.extend(choose(Top::read(renderers.for_file(path), path)?));
    }
    Ok(listed)
}

/// Runs a compilation on a stack of known size, and masks secrets in its error.
fn guarded<T: Send>(secrets: &Secrets, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    stack::with_enough(work).map_err(|error| error.redacted(&secrets.redactor()))
}

#[cfg(test)]
mod tests {
    use saltern_model::plan::{Body, Content};
    use serde_json::json;

    use super::*;

    /// A highstate with a small built-in tree, and these files in the operator's.
    fn highstate(own: &[(&str, &str)]) -> Result<Plan> {
        let unit = "ordering: requisites\n\
            config:\n  file.managed:\n    - name: /a\n    - source: salt://saltern/a\n    - template: jinja\n\
            unit:\n  service.running:\n    - watch: [config]\n";
        let builtin = [
            (BUILTIN_TOP, "base: {'R@worker': [saltern.unit]}"),
            ("saltern/unit/init.sls", unit),
            ("saltern/a", "{{ pillar.saltern.roles }}"),
        ];
        let states = [("top.sls", "base: {'*': [own]}")].iter().chain(own).copied().collect();
        let compiler =
            Compiler::with_builtin(builtin.into_iter().collect(), Sources { states, ..Sources::default() });
        let node = Node { builtin: Some(json!({"roles": ["worker"]})), ..Node::default() };
        compiler.highstate(&node, &compiler.pillar(&node)?)
    }

    #[test]
    fn an_operators_tree_adds_to_the_built_in_one_and_cannot_change_its_pillar() {
        let own =
            "{% do pillar.saltern.roles.clear() %}\nmine: test.nop\nextend: {config: {file: [mode: 600]}}";
        let states = highstate(&[("own.sls", own)]).unwrap().states;
        let origins: Vec<_> = states.iter().map(|state| (state.id.as_str(), state.origin.builtin)).collect();
        assert_eq!(origins, [("config", true), ("unit", true), ("mine", false)]);
        assert_eq!(states[0].content, Content::File(Body("['worker']".into())));
        assert_eq!(states[0].args["mode"], 600);
    }

    #[test]
    fn a_template_that_extend_gives_a_built_in_state_sees_all_that_the_operators_do() {
        let own =
            "extend: {config: {file: [source: null, contents: '{% raw %}{{ pillar.keys() }}{% endraw %}']}}";
        let states = highstate(&[("own.sls", own)]).unwrap().states;
        assert_eq!(states[0].content, Content::File(Body("['saltern']\n".into())));
    }

    #[test]
    fn built_in_requisites_give_way_to_an_exclude() {
        let Plan { states, excluded, .. } =
            highstate(&[("own.sls", "exclude: [id: config]\n/a: file.absent")]).unwrap();
        assert_eq!(
            excluded.iter().map(|state| state.key()).collect::<Vec<_>>(),
            ["file_|-config_|-/a_|-managed"]
        );
        assert_eq!((states.len(), states[0].id.as_str(), states[0].requisites.len()), (2, "unit", 0));
    }

    #[test]
    fn a_built_in_file_cannot_be_shadowed() {
        for path in ["saltern/a", "saltern/unit/init.sls", "saltern/unit.sls"] {
            let message = highstate(&[("own.sls", ""), (path, "")]).unwrap_err().to_string();
            assert!(message.contains(path) && message.contains("`extend` or `exclude`"), "{message}");
        }
    }
}
