//! Compiles trees past their errors, to list all that stands between them and a highstate.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use saltern_model::{Plan, Redactor, Secret, State, action::Action, plan::Content};
use serde::Serialize;

use crate::{
    Compiler, Inquiry, Node, Sources,
    error::{Error, Place},
    files::TOP,
    jinja::{Engine, unknown::Unknown},
};

/// The folders from which Salt loads Python.
const PYTHON_FOLDERS: [&str; 6] = ["_modules", "_states", "_grains", "_renderers", "_pillar", "_utils"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The tree does not compile, or has a state that cannot run.
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// From the root of the states, or under `pillar/`.
    pub file: String,
    /// 0 stands for the whole file.
    pub line: u32,
    pub severity: Severity,
    pub message: String,
}

impl Finding {
    fn new(severity: Severity, Place { file, line }: Place, message: impl Into<String>) -> Self {
        Self { file, line, severity, message: message.into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        write!(f, "{}: {severity}: {}", Place { file: self.file.clone(), line: self.line }, self.message)
    }
}

/// What one tree's templates and states have met.
#[derive(Debug)]
pub(crate) struct Notes {
    unknown: Vec<Unknown>,
    log: Mutex<Log>,
}

#[derive(Debug, Default)]
struct Log {
    errors: Vec<Error>,
    warnings: Vec<Error>,
    /// The places in `unknown` that a template got to.
    reached: BTreeSet<usize>,
}

impl Notes {
    pub fn new(unknown: Vec<Unknown>) -> Self {
        Self { unknown, log: Mutex::default() }
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn unknown(&self) -> &[Unknown] {
        &self.unknown
    }

    pub fn add(&self, error: Error) {
        self.log().errors.push(error);
    }

    pub fn warn(&self, warning: Error) {
        self.log().warnings.push(warning);
    }

    pub fn stands_in_for(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        self.unknown.iter().any(|it| is_meant(&it.name) && !it.is_optional)
    }

    /// Notes that the template `file` has called this. False if the file does not spell the name.
    pub fn reach(&self, file: &str, name: &str) -> bool {
        let is_it = |at: &usize| self.unknown[*at].name == name && self.unknown[*at].place.file == file;
        let places: Vec<_> = (0..self.unknown.len()).filter(is_it).collect();
        self.log().reached.extend(&places);
        !places.is_empty()
    }
}

pub struct Linter {
    compiler: Compiler,
    /// Of the states, and of the pillar.
    notes: [Arc<Notes>; 2],
    warnings: BTreeSet<Finding>,
    secrets: Vec<Secret>,
}

impl Linter {
    pub fn new(sources: Sources) -> Self {
        let mut compiler = Compiler::new(sources);
        let notes = [compiler.states.take_notes(), compiler.pillar.take_notes()];
        Self { compiler, notes, warnings: BTreeSet::new(), secrets: Vec::new() }
    }

    /// Compiles a node's highstate or, if the tree has no top file, each SLS by itself. With `is_master`,
    /// the cluster's states too. Nothing is asked of any machine.
    pub fn check(&mut self, node: &Node, is_master: bool) {
        let (inquiry, known) = (Arc::new(Inquiry::of_bare_node()), self.notes[0].log().errors.len());
        let asking = || Node { inquiry: Some(inquiry.clone()), ..node.clone() };
        let (compiler, files) = (&self.compiler, self.compiler.states.files());
        let pillar = match compiler.pillar(node) {
            Ok(pillar) => pillar,
            Err(error) => return self.notes[0].add(error),
        };
        self.secrets.extend(pillar.secrets.iter().chain(&node.secrets).cloned());
        let mut plans = Vec::from_iter(is_master.then(|| compiler.cluster(node, &pillar)));
        if files.has(TOP) {
            plans.push(compiler.highstate(&asking(), &pillar));
        } else {
            let is_own = |name: &String| files.sls_path(name).is_ok_and(|path| !files.is_builtin(&path));
            let own = files.sls_names().into_iter().filter(is_own);
            plans.extend(own.map(|name| compiler.apply(&asking(), &pillar, &[name])));
        }
        for plan in plans {
            match plan {
                Ok(Plan { states, secrets, .. }) => {
                    self.warnings.extend(states.iter().flat_map(warnings));
                    self.secrets.extend(secrets);
                }
                Err(error) => self.notes[0].add(error),
            }
        }
        let text = |file: &str| self.compiler.states.files().text(file).ok().flatten().unwrap_or_default();
        let doubts = self.doubt(known, "with nothing for the node's answers", |file, message| {
            !message.starts_with("state `") && inquiry.is_asked_by(&text(file))
        });
        self.warnings.extend(doubts);
    }

    /// After all nodes: compiles for this one what the top file gives to none of them. That may need another's
    /// pillar, or states that it was not given with.
    pub fn check_unmatched(&mut self, node: &Node) {
        let (states, known) = (&self.compiler.states, self.notes[0].log().errors.len());
        let is_unread =
            |name: &str| states.files().sls_path(name).is_ok_and(|path| !states.has_loaded(&path));
        let Ok(pillar) = self.compiler.pillar(node) else { return };
        let node = Node { inquiry: Some(Arc::new(Inquiry::of_bare_node())), ..node.clone() };
        let plan = self
            .compiler
            .any_listed(&node, &pillar, |name| states.files().expand(name).iter().any(|it| is_unread(it)));
        plan.err().into_iter().for_each(|error| self.notes[0].add(error));
        let doubts = self.doubt(known, "for a node that the top file does not give it to", |_, _| true);
        self.warnings.extend(doubts);
    }

    /// Takes back those errors after the `known` ones that may be of this run's own making, as warnings.
    fn doubt(&self, known: usize, why: &str, is_doubtful: impl Fn(&str, &str) -> bool) -> Vec<Finding> {
        let (mut log, mut warnings) = (self.notes[0].log(), Vec::new());
        for error in log.errors.split_off(known) {
            match error.parts() {
                _ if log.errors.iter().any(|earlier| earlier.parts() == error.parts()) => {}
                (Some(place), message) if is_doubtful(&place.file, message) => {
                    warnings.push(Finding::new(
                        Severity::Warning,
                        place.clone(),
                        format!("{message} ({why})"),
                    ));
                }
                _ => log.errors.push(error),
            }
        }
        warnings
    }

    /// In the order of files and lines, each once.
    pub fn findings(self) -> Vec<Finding> {
        let (mut all, Compiler { states, pillar }) = (self.warnings, &self.compiler);
        for (engine, notes, folder) in [(states, &self.notes[0], ""), (pillar, &self.notes[1], "pillar/")] {
            let log = notes.log();
            for (at, unknown) in notes.unknown.iter().enumerate() {
                let place = Place { file: format!("{folder}{}", unknown.place.file), ..unknown.place };
                if log.reached.contains(&at) {
                    all.insert(Finding::new(Severity::Error, place, unknown.message()));
                } else if engine.has_loaded(&unknown.place.file) {
                    let message = format!("{} (no node got this far)", unknown.message());
                    all.insert(Finding::new(Severity::Warning, place, message));
                }
            }
            for (severity, errors) in [(Severity::Error, &log.errors), (Severity::Warning, &log.warnings)] {
                for (place, message) in errors.iter().map(Error::parts) {
                    all.insert(Finding::new(
                        severity,
                        place.cloned().unwrap_or_else(|| Place::file(TOP)),
                        message,
                    ));
                }
            }
        }
        let unrendered = self.notes[0].log().errors.iter().flat_map(Error::files).collect::<BTreeSet<_>>();
        let more: Vec<_> = unrendered.iter().flat_map(|path| unknown_states(states, path, &all)).collect();
        let python = states
            .files()
            .paths()
            .filter(|path| PYTHON_FOLDERS.contains(&path.split('/').next().unwrap_or(path)));
        let python =
            python.map(|path| Finding::new(Severity::Warning, Place::file(path), "saltern loads no Python"));
        all.extend(more.into_iter().chain(python));
        let redactor = Redactor::new(&self.secrets);
        let mut all = Vec::from_iter(all);
        all.iter_mut().for_each(|finding| redactor.text(&mut finding.message));
        all
    }
}

fn warnings(state: &State) -> Vec<Finding> {
    let State { id, module, function, origin, .. } = state;
    let unused = state.unused.iter().map(|name| format!("{module}.{function} has no use for `{name}`"));
    let missing = if let Content::Missing(reason) = &state.content {
        Some(format!("it will fail: {reason}"))
    } else {
        None
    };
    let place = Place { file: origin.file.clone(), line: origin.line };
    unused
        .chain(missing)
        .map(|what| Finding::new(Severity::Warning, place.clone(), format!("state `{id}`: {what}")))
        .collect()
}

/// An SLS with an error may not have got as far as its states, so their functions are read from its text.
fn unknown_states(engine: &Engine, path: &str, known: &BTreeSet<Finding>) -> Vec<Finding> {
    let text =
        engine.files().text(path).ok().flatten().filter(|_| path.ends_with(".sls")).unwrap_or_default();
    let unknown = |(line, text): (u32, &str)| {
        let call = text
            .strip_prefix("  ")
            .filter(|call| !call.starts_with(' '))?
            .trim_end_matches([':', ' ', '[', ']']);
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || "_0123456789".contains(c))
        };
        let (module, function) =
            call.split_once('.').filter(|(module, function)| is_word(module) && is_word(function))?;
        let reason = Action::parse(&State::implied(module, function, ""))
            .err()
            .filter(|_| !Action::FUNCTIONS.contains(&call))?;
        let is_new = !known.iter().any(|it| it.file == path && it.message.ends_with(&reason.0));
        is_new.then(|| {
            Finding::new(
                Severity::Warning,
                Place { file: path.into(), line },
                format!("{reason} (no node got this far)"),
            )
        })
    };
    (1..).zip(text.lines()).filter_map(unknown).collect()
}
