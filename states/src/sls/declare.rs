//! The declarations of one SLS, as they are written.

use std::{collections::HashSet, rc::Rc};

use serde_json::{Map, Value};

use super::requisites::{self, Link};
use crate::{
    data::{Item, Shape},
    error::{Error, Place, Result},
    jinja::Document,
};

/// An SLS that has been loaded.
pub struct File {
    pub sls: String,
    pub path: String,
    pub builtin: bool,
    /// Its states run in the order of their definition.
    pub ordered: bool,
    /// The SLS that first included it, and where it was included or listed.
    pub parent: Option<Rc<File>>,
    pub included_at: Option<Place>,
}

impl File {
    /// This file, the one that included it, and so on.
    pub fn lineage(&self) -> impl Iterator<Item = &File> {
        std::iter::successors(Some(self), |file| file.parent.as_deref())
    }

    /// Gives an error in this file the chain of includes.
    pub fn blame(&self, error: Error) -> Error {
        self.lineage().filter_map(|file| file.included_at.as_ref()).fold(error, Error::via)
    }
}

/// One module's function under one ID.
#[derive(Clone)]
pub struct Declaration {
    pub id: String,
    pub module: String,
    /// An `extend` may leave it out.
    pub function: Option<String>,
    pub arguments: Arguments,
    pub place: Place,
    /// Where it was last extended, which may be where a fault in it lies.
    pub extended_at: Option<Place>,
    pub file: Rc<File>,
}

#[derive(Clone, Default)]
pub struct Arguments {
    pub values: Map<String, Value>,
    pub links: Vec<Link>,
    /// Each with arguments of its own.
    pub names: Option<Vec<(String, Arguments)>>,
}

impl Arguments {
    /// Requisites add up; everything else is replaced.
    pub fn extend(&mut self, other: Self) {
        if other.names.is_some() || other.values.contains_key("name") {
            self.names = other.names;
        }
        self.values.extend(other.values);
        self.links.extend(other.links);
    }

    /// Reads `- key: value` items. A bare word among them is the function, and is returned.
    fn read(document: &Document, items: &[Item]) -> Result<(Self, Option<String>)> {
        let (mut arguments, mut function) = (Self::default(), None);
        // A template may leave a lone boolean or nothing in the list, which Salt passes over.
        for item in
            items.iter().filter(|item| !matches!(item.shape, Shape::Scalar(Value::Bool(_) | Value::Null)))
        {
            if let (Some(word), None) = (item.name(), &function)
                && word.chars().all(|found| found.is_ascii_lowercase() || found == '_')
            {
                function = Some(word);
                continue;
            }
            for (key, value) in
                document.map(item, "an argument is `- key: value`, with a space after the colon")?
            {
                let key = key.key();
                if let Some(links) = requisites::read(document, &key, value)? {
                    arguments.links.extend(links);
                } else if key == "names" {
                    let (names, mut seen) = (document.list(value, "`names` is a list")?, HashSet::new());
                    let distinct =
                        names.iter().filter(|item| item.name().is_none_or(|name| seen.insert(name)));
                    arguments.names = Some(distinct.map(|item| name(document, item)).collect::<Result<_>>()?);
                } else {
                    arguments.values.insert(key, value.to_json());
                }
            }
        }
        Ok((arguments, function))
    }
}

fn name(document: &Document, item: &Item) -> Result<(String, Arguments)> {
    const RULE: &str = "an item of `names` is a name, or a name with a list of arguments";
    let (name, items) = match item.map() {
        Some([(name, items)]) => (name, document.list(items, RULE)?),
        _ => (item, &[][..]),
    };
    match (name.name(), Arguments::read(document, items)?) {
        (Some(name), (arguments, None)) => Ok((name, arguments)),
        _ => Err(document.place(item).error(RULE)),
    }
}

/// Reads what stands under one ID.
pub fn read(document: &Document, file: &Rc<File>, id: &Item, body: &Item) -> Result<Vec<Declaration>> {
    let place = document.place(id);
    let id = id.name().ok_or_else(|| place.error("a state's ID is empty"))?;
    let calls: Vec<(&Item, &[Item])> = match &body.shape {
        Shape::Scalar(Value::String(call)) if call.contains('.') => vec![(body, &[])],
        Shape::Map(calls) if !calls.is_empty() => {
            const RULE: &str = "a state's arguments are a list: begin each with `- `";
            calls
                .iter()
                .map(|(call, items)| Ok((call, document.list(items, RULE)?)))
                .collect::<Result<_>>()?
        }
        _ => {
            return Err(
                place.error(format!("`{id}` needs a state function under it, such as `file.managed:`"))
            );
        }
    };
    let mut declarations = Vec::<Declaration>::new();
    for (call, items) in calls {
        let (at, call) = (document.place(call), call.key());
        let (arguments, listed_function) = Arguments::read(document, items)?;
        let (module, function) = match (call.split_once('.'), listed_function) {
            (Some(_), Some(word)) => {
                return Err(at.error(format!("the argument `{word}` of `{id}` has no value")));
            }
            (Some((module, function)), None) => (module.to_owned(), Some(function.to_owned())),
            (None, function) => (call, function),
        };
        if declarations.iter().any(|earlier| earlier.module == module) {
            return Err(at.error(format!("`{id}` has two `{module}` states: give each an ID of its own")));
        }
        let (id, place, file) = (id.clone(), place.clone(), file.clone());
        declarations.push(Declaration { id, module, function, arguments, place, extended_at: None, file });
    }
    Ok(declarations)
}
