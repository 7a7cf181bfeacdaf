//! Finds the filters, tests and functions that templates name and that do not exist, for `lint`.

use std::sync::Arc;

use minijinja::{
    State, Value, context,
    machinery::{Token, tokenize},
    syntax::SyntaxConfig,
    value::{Rest, ValueOrKwargs},
};

use super::{Engine, functions};
use crate::{error::Place, lint::Notes};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Filter,
    Test,
    Function,
}

#[derive(Debug)]
pub struct Unknown {
    kind: Kind,
    pub name: String,
    pub place: Place,
    /// The template asks whether it is there before it calls it.
    pub is_optional: bool,
}

impl Unknown {
    pub fn message(&self) -> String {
        match self.kind {
            Kind::Filter => {
                format!("there is no filter `{}`: docs/states.md lists those there are", self.name)
            }
            Kind::Test => format!("there is no test `{}`", self.name),
            Kind::Function => functions::refusal(&self.name),
        }
    }
}

impl Engine {
    /// From now on errors are noted and passed over, and whatever is unknown has a stand-in.
    pub fn take_notes(&mut self) -> Arc<Notes> {
        let own = self.files.paths().filter(|path| !self.files.is_builtin(path));
        let unknown: Vec<_> = own.flat_map(|path| self.unknown_in(path)).collect();
        let notes = Arc::new(Notes::new(unknown));
        for Unknown { kind, name, .. } in notes.unknown() {
            let (notes, called) = (notes.clone(), name.clone());
            let stand_in = move |state: &State, value: Value, _: Rest<ValueOrKwargs>| {
                notes.reach(state.name(), &called);
                value
            };
            match kind {
                Kind::Filter => self.environment.add_filter(name.clone(), stand_in),
                Kind::Test => self.environment.add_test(
                    name.clone(),
                    move |state: &State, value: Value, rest: Rest<ValueOrKwargs>| {
                        stand_in(state, value, rest).is_true()
                    },
                ),
                Kind::Function => {}
            }
        }
        self.notes.insert(notes).clone()
    }

    /// Whether a node's rendering has used this file as a template.
    pub fn has_loaded(&self, path: &str) -> bool {
        self.environment.templates().any(|(name, _)| name == path)
    }

    fn unknown_in(&self, path: &str) -> Vec<Unknown> {
        use Token::{BracketClose, BracketOpen, Dot, Ident, ParenOpen, Pipe, Str};
        let source = self.files.text(path).ok().flatten().unwrap_or_default();
        let (tokens, spans): (Vec<_>, Vec<_>) =
            tokenize(&source, false, SyntaxConfig::default()).map_while(Result::ok).unzip();
        let holds = |test, name: &str| {
            let test = self.environment.compile_expression(test);
            test.and_then(|test| test.eval(context! { name })).is_ok_and(|it| it.is_true())
        };
        let unknown = |at: usize| {
            let (kind, name) = match &tokens[at..] {
                [Pipe, Ident(name), ..] => (Kind::Filter, (*name).to_owned()),
                [Ident("is"), Ident("not"), Ident(name), ..] | [Ident("is"), Ident(name), ..] => {
                    (Kind::Test, (*name).into())
                }
                [Ident("salt"), BracketOpen, Str(name), BracketClose, ParenOpen, ..] => {
                    (Kind::Function, (*name).into())
                }
                [Ident("salt"), Dot, Ident(module), Dot, Ident(name), ParenOpen, ..] => {
                    (Kind::Function, format!("{module}.{name}"))
                }
                _ => return None,
            };
            let exists = match kind {
                Kind::Filter => holds("name is filter", &name),
                Kind::Test => holds("name is test", &name),
                Kind::Function => functions::exists(&name),
            };
            if exists {
                return None;
            }
            let line = source[..spans[at].start_offset as usize].matches('\n').count() as u32 + 1;
            let is_optional =
                ['\'', '"'].iter().any(|quote| source.contains(&format!("{name}{quote} in salt")));
            Some(Unknown { kind, name, place: Place { file: path.into(), line }, is_optional })
        };
        (0..tokens.len())
            .filter(|at| matches!(tokens[*at], Pipe | Ident("is" | "salt")))
            .filter_map(unknown)
            .collect()
    }
}
