//! Jinja as Salt's formulas use it. All that minijinja does differently is made up for here.

mod args;
mod cache;
mod collections;
mod document;
mod encodings;
mod filters;
mod functions;
mod limits;
mod lookup;
mod merge;
mod methods;
mod network;
mod node;
mod patterns;
mod pipe;
mod random;
mod rewrite;
mod scope;
mod secrecy;
mod strings;
mod syntax;
mod text;
pub mod unknown;
mod values;

use std::sync::{Arc, MutexGuard, atomic::Ordering};

use cache::{BuiltinPillar, Cache};
pub use document::{Document, Rendered};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};
use pipe::Pipe;
use scope::Scope;
pub use scope::Secrets;
use serde_json::{Map, Value as Json};

use crate::{
    Node,
    data::{Dialect, Item, TypedKeys},
    error::{Error, Place, Result},
    files::Files,
    lint::Notes,
    room::VALUE_BYTES,
    tree::MAX_FILE_BYTES,
};

/// Roughly, the instructions that one file may run, with all that it imports.
const FUEL: u64 = 5_000_000;

/// The templates of one tree.
pub struct Engine {
    environment: Environment<'static>,
    files: Arc<Files>,
    discreet: bool,
    /// While linting: where faults go, so that compiling can go on.
    notes: Option<Arc<Notes>>,
    builtin_documents: Cache<Arc<Document>>,
    builtin_files: Cache<Rendered>,
}

impl Engine {
    pub fn new(files: Files) -> Self {
        let files = Arc::new(files);
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_auto_reload(false);
        environment.set_debug(true);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(methods::call);
        environment.set_formatter(values::print);
        environment.set_path_join_callback(|name, parent| syntax::join(name, parent).into());
        environment.set_loader({
            let files = files.clone();
            move |path| {
                let text = crate::files::clean(path).and_then(|path| files.text(&path));
                text.and_then(|text| text.map(|text| rewrite::rewrite(path, &text)).transpose())
                    .map_err(args::located)
            }
        });
        syntax::register(&mut environment);
        filters::register(&mut environment);
        let (builtin_documents, builtin_files) = Default::default();
        Self { environment, files, discreet: false, notes: None, builtin_documents, builtin_files }
    }

    /// Keeps the files' own words out of errors.
    pub fn discreet(self) -> Self {
        Self { discreet: true, ..self }
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// While linting, notes the error and gives `None`.
    pub fn tolerate<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        match (outcome, &self.notes) {
            (Err(error), Some(notes)) => {
                notes.add(if self.discreet { error.under("pillar") } else { error });
                Ok(None)
            }
            (outcome, _) => outcome.map(Some),
        }
    }

    pub fn is_linting(&self) -> bool {
        self.notes.is_some()
    }

    /// Only `lint` shows it.
    pub fn warn(&self, warning: Error) {
        if let Some(notes) = &self.notes {
            notes.warn(warning);
        }
    }

    pub fn renderer(&self, node: &Node, pillar: &Json, keys: TypedKeys, secrets: &Secrets) -> Renderer<'_> {
        Renderer {
            engine: self,
            scope: Arc::new(Scope::new(self, node, pillar, keys, secrets)),
            builtin: None,
        }
    }

    /// For the built-in templates alone, which see nothing of a node but its built-in pillar.
    pub fn builtin_renderer(&self, pillar: &Json, secrets: &Secrets) -> Renderer<'_> {
        let builtin = BuiltinPillar::new(pillar);
        let mut scope = Scope::new(self, &Node::default(), &Json::Null, TypedKeys::default(), secrets);
        scope.pillar = builtin.for_templates();
        Renderer { engine: self, scope: scope.into(), builtin: Some(builtin) }
    }
}

/// Renders templates for one node. They share one copy of its pillar, which they may change.
pub struct Renderer<'a> {
    engine: &'a Engine,
    scope: Arc<Scope>,
    builtin: Option<Arc<BuiltinPillar>>,
}

impl Renderer<'_> {
    pub fn files(&self) -> &Files {
        self.engine.files()
    }

    /// Renders an SLS or a top file and reads it as YAML.
    pub fn sls(&self, sls: &str, path: &str, context: &Map<String, Json>) -> Result<Arc<Document>> {
        let read = || self.read(sls, path, context).map(Arc::new);
        let document = self.cached(&self.engine.builtin_documents, (sls, path, context), read)?;
        self.typed_keys().note("", &document.root);
        Ok(document)
    }

    fn cached<T: Clone>(
        &self,
        cache: &Cache<T>,
        call: (&str, &str, &Map<String, Json>),
        render: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match &self.builtin {
            Some(pillar) => cache.get_or_render(cache::digest(&call), pillar, &self.scope.secrets, render),
            None => render(),
        }
    }

    fn read(&self, sls: &str, path: &str, context: &Map<String, Json>) -> Result<Document> {
        let pipe = Pipe::of(path, self.files().bytes(path)?.unwrap_or_default())?;
        let rendered = if pipe.has_jinja {
            self.render(sls, path, context)?
        } else {
            Rendered::verbatim(path, self.files().text(path)?.unwrap_or_default())
        };
        pipe.check(&rendered)?;
        let stream = rendered.read(Dialect::Salt, self.scope.discreet, &self.scope.secrets)?;
        self.scope.keep(stream.items * VALUE_BYTES)?;
        let root = stream.single().map_err(|fault| rendered.fault(&fault, self.scope.discreet))?;
        Ok(Document { root, rendered })
    }

    pub fn typed_keys(&self) -> MutexGuard<'_, TypedKeys> {
        self.scope.typed_keys()
    }

    /// A top file chooses what a node gets, so it cannot ask the node.
    pub fn top(&self, path: &str) -> Result<Arc<Document>> {
        self.scope.is_in_top.store(true, Ordering::Relaxed);
        let document = self.sls("", path, &Map::new());
        self.scope.is_in_top.store(false, Ordering::Relaxed);
        document
    }

    /// Reads the documents of a Kubernetes manifest.
    pub fn manifest(&self, rendered: &Rendered) -> Result<Vec<Json>> {
        let stream = rendered.read(Dialect::Manifest, false, &self.scope.secrets)?;
        self.scope.keep(stream.items * VALUE_BYTES)?;
        Ok(stream.documents.iter().map(Item::to_json).collect())
    }

    pub fn file(&self, sls: &str, path: &str, context: &Map<String, Json>) -> Result<Rendered> {
        self.cached(&self.engine.builtin_files, (sls, path, context), || self.render(sls, path, context))
    }

    fn render(&self, sls: &str, path: &str, context: &Map<String, Json>) -> Result<Rendered> {
        let render = || {
            let template = self.engine.environment.get_template(path)?;
            let (text, spans) = template.render_with_spans(self.variables(sls, path, context))?;
            Ok(Rendered::new(path, with_final_newline(text, template.source()), spans))
        };
        let rendered = render().map_err(|error| self.explain(&error))?;
        self.count(path, &rendered.text).map(|()| rendered)
    }

    fn count(&self, path: &str, rendered: &str) -> Result<()> {
        if rendered.len() as u64 > MAX_FILE_BYTES {
            return Err(
                Place::file(path).error(format!("it renders to more than {} MiB", MAX_FILE_BYTES >> 20))
            );
        }
        self.scope.keep(rendered.len())
    }

    /// Renders text that a state in the file `path` gave as an argument.
    pub fn inline(&self, sls: &str, path: &str, text: &str, context: &Map<String, Json>) -> Result<String> {
        let (name, variables) = (format!("{path} (inline template)"), self.variables(sls, path, context));
        let source = rewrite::rewrite(&name, text).map_err(Error::confined)?;
        let rendered = self.engine.environment.render_named_str(&name, &source, variables);
        let rendered = rendered.map_err(|error| self.explain(&error))?;
        self.count(&name, &rendered).map(|()| with_final_newline(rendered, text))
    }

    fn variables(&self, sls: &str, path: &str, context: &Map<String, Json>) -> minijinja::Value {
        let keys = self.typed_keys();
        let context =
            context.iter().map(|(name, it)| (name.as_str().into(), values::from_typed_json(name, it, &keys)));
        self.scope.variables(sls, path, context)
    }

    /// minijinja wraps an error once for each import that it passes through.
    fn explain(&self, outermost: &minijinja::Error) -> Error {
        let (mut places, mut error, mut is_runaway) = (Vec::new(), Error::new(""), false);
        let mut next: Option<&(dyn std::error::Error + 'static)> = Some(outermost);
        while let Some(cause) = next {
            if let Some(cause) = cause.downcast_ref::<minijinja::Error>() {
                let line = cause.line().unwrap_or_default() as u32;
                places.extend(cause.name().map(|file| Place { file: file.into(), line }));
                error = Error::new(self.describe(cause));
                is_runaway |= cause.kind() == ErrorKind::OutOfFuel;
            } else if let Some(cause) = cause.downcast_ref::<Error>() {
                error = cause.clone();
            }
            next = cause.source();
        }
        let error = places.iter().rev().fold(error, Error::via);
        // A runaway would spend all its fuel again for each state that uses it.
        if is_runaway { error } else { error.confined() }
    }

    fn describe(&self, error: &minijinja::Error) -> String {
        match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => {
                format!("the template ran for more than {FUEL} steps: look for a runaway loop")
            }
            (_, Some(detail)) if detail.starts_with("recursion limit") => {
                "macros or imports are nested too deeply: look for one that calls itself without end".into()
            }
            (_, Some(detail)) if let Some(name) = missing_function(detail) => functions::refusal(name),
            (kind, Some(_)) if self.scope.discreet => {
                format!("{kind} in the template (a pillar file is never quoted, since it may hold secrets)")
            }
            (ErrorKind::UndefinedError, Some(detail)) => {
                format!("{}: define it, or give it a `| default(...)`", rewrite::as_written(detail))
            }
            (kind, Some(detail)) => format!("{kind}: {}", rewrite::as_written(detail)),
            (kind, None) => kind.to_string(),
        }
    }
}

/// The name in minijinja's complaint about calling `salt['module.function']`.
fn missing_function(detail: &str) -> Option<&str> {
    let (name, _) = detail.split_once("not callable (`salt['")?.1.split_once("']` is undefined")?;
    name.chars().all(|found| found.is_ascii_alphanumeric() || "._".contains(found)).then_some(name)
}

/// Jinja drops a template's last newline, and Salt puts one back.
fn with_final_newline(rendered: String, source: &str) -> String {
    if source.ends_with('\n') { rendered + "\n" } else { rendered }
}
