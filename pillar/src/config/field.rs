//! Reads typed values out of the tree. A bad one is logged and reads as absent, so that one pass finds
//! every problem.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ops::RangeInclusive,
};

use saltern_model::{MASK, closest};
use serde_json::{Map, Value};

use super::{
    Fault, Problem,
    secrets::sounds_secret,
    yaml::{self, Kind, Node},
};

const MAX_WORDS: usize = 10_000;
const MAX_PROBLEMS: usize = 1000;

pub struct Log<'a> {
    file: &'a str,
    lines: Vec<&'a str>,
    pub problems: RefCell<Vec<Problem>>,
    pub notes: RefCell<Vec<Problem>>,
    /// With those beyond [`MAX_PROBLEMS`], which are not kept.
    failures: Cell<usize>,
    /// For the schema: what each path has been read as.
    pub types: Option<RefCell<BTreeMap<String, Vec<Type>>>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Type {
    Section(Vec<String>),
    /// With keys that the operator chooses.
    Map,
    /// Another program's.
    Object,
    /// It is read otherwise if it is a mapping.
    MaybeMap,
    List,
    Text,
    Boolean,
    Number(RangeInclusive<u32>),
    Choice(Vec<&'static str>),
}

impl<'a> Log<'a> {
    pub fn new(file: &'a str, text: &'a str) -> Self {
        Self {
            file,
            lines: text.lines().collect(),
            problems: RefCell::default(),
            notes: RefCell::default(),
            failures: Cell::new(0),
            types: None,
        }
    }
}

/// A place in the file, whether or not anything is written there.
#[derive(Clone)]
pub struct Field<'a> {
    log: &'a Log<'a>,
    pub kind: &'a Kind,
    pub path: String,
    /// For an absent field, that of the nearest section above it.
    pub line: usize,
}

impl<'a> Field<'a> {
    pub fn root(log: &'a Log<'a>, node: &'a Node) -> Self {
        Self { log, kind: &node.kind, path: String::new(), line: node.line }
    }

    fn read_as(&self, kind: impl FnOnce() -> Type) {
        if let Some(types) = &self.log.types {
            types.borrow_mut().entry(self.path.clone()).or_default().push(kind());
        }
    }

    pub fn fail(&self, cause: impl Into<String>, remedy: impl Into<String>) {
        self.log.failures.update(|count| count + 1);
        if self.failures() <= MAX_PROBLEMS {
            self.log.problems.borrow_mut().push(self.problem(cause.into(), remedy.into()));
        }
    }

    pub fn note(&self, cause: impl Into<String>, remedy: impl Into<String>) {
        self.log.notes.borrow_mut().push(self.problem(cause.into(), remedy.into()));
    }

    /// For a second pass over a file, whose first has given these.
    pub fn forget_notes(&self) {
        self.log.notes.take();
    }

    fn problem(&self, cause: String, remedy: String) -> Problem {
        Problem { file: self.log.file.into(), line: self.line, field: self.path.clone(), cause, remedy }
    }

    /// How many problems the file has so far.
    pub fn failures(&self) -> usize {
        self.log.failures.get()
    }

    /// The line as it stands in the file, comment included. Never to be shown: it may hold a secret.
    pub fn source_line(&self) -> &str {
        self.log.lines.get(self.line.saturating_sub(1)).unwrap_or(&"")
    }

    pub fn is_absent(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    pub fn is_map(&self) -> bool {
        self.read_as(|| Type::MaybeMap);
        matches!(self.kind, Kind::Map(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.kind, Kind::List(_))
    }

    /// Whether the key is there, even with a null.
    pub fn has(&self, key: &str) -> bool {
        matches!(self.kind, Kind::Map(entries) if entries.iter().any(|(name, _)| name == key))
    }

    pub fn get(&self, key: &str) -> Self {
        let Kind::Map(entries) = self.kind else { return self.child(key, None) };
        self.child(key, entries.iter().find(|(name, _)| name == key).map(|(_, node)| node))
    }

    fn child(&self, key: &str, node: Option<&'a Node>) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        // A slip of punctuation can turn a value into a key: `secret:abc`, `--password=abc`.
        let key = match key.split_once([':', '=']) {
            Some((start, _)) => format!("{}…", shown(start)),
            None => shown(key),
        };
        Self {
            log: self.log,
            kind: node.map_or(&Kind::Null, |node| &node.kind),
            path: format!("{}{dot}{key}", self.path),
            line: node.map_or(self.line, |node| node.line),
        }
    }

    /// The fields of a section that has these keys and no others.
    pub fn section<const N: usize>(&self, keys: [&str; N]) -> [Self; N] {
        self.read_as(|| Type::Section(keys.map(String::from).into()));
        let choices = format!("choose from {}", keys.join(", "));
        if !self.is_absent() && !self.is_map() {
            self.fail("expected a section of `key: value` lines", choices);
        } else {
            for (key, field) in self.entries().into_iter().filter(|(key, _)| !keys.contains(key)) {
                let remedy = match closest(key, keys) {
                    Some(meant) => format!("did you mean {meant}?"),
                    None if key.contains(':') => "put a space after the colon".into(),
                    None => choices.clone(),
                };
                field.fail("there is no such key", remedy);
            }
        }
        keys.map(|key| self.get(key))
    }

    /// The fields of a mapping whose keys the operator chooses.
    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        self.read_as(|| Type::Map);
        let entries = match self.kind {
            Kind::Map(entries) => entries.as_slice(),
            Kind::Null => &[],
            Kind::List(items) if items.is_empty() => &[],
            _ => {
                self.fail("expected a mapping", "write `name: value` lines, with no dash before them");
                &[]
            }
        };
        let mut lines = BTreeMap::new();
        let mut fields = Vec::new();
        for (key, node) in entries {
            let field = self.child(key, Some(node));
            match lines.insert(key, node.line) {
                Some(first) => field.fail(format!("given twice, also on line {first}"), "merge the two"),
                None => fields.push((key.as_str(), field)),
            }
        }
        fields
    }

    /// A list's items. A single value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        self.read_as(|| Type::List);
        let item = |node: &'a Node| Self { kind: &node.kind, line: node.line, ..self.clone() };
        let items = match self.kind {
            Kind::List(items) => items.iter().map(item).collect(),
            _ => vec![self.clone()],
        };
        items.into_iter().filter(|item| !item.is_absent()).collect()
    }

    pub fn text(&self) -> Option<&'a str> {
        self.read_as(|| Type::Text);
        match self.kind {
            Kind::Scalar { text, .. } => Some(text),
            Kind::Null => None,
            Kind::List(_) | Kind::Map(_) => {
                self.fail("expected a single value", "put it in quotes if it has brackets or a colon in it");
                None
            }
        }
    }

    /// The value, or else logs the fault as one of `text`.
    pub fn accept<T>(&self, text: &str, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| self.fail(format!("\"{}\" {}", shown(text), fault.cause), fault.remedy)).ok()
    }

    pub fn parse<T>(&self, read: impl FnOnce(&str) -> Result<T, Fault>) -> Option<T> {
        let text = self.text().map(str::trim).filter(|text| !text.is_empty())?;
        self.accept(text, read(text))
    }

    /// Like [`Self::parse`], but the message leaves the value out.
    pub fn parse_secret<T>(&self, read: impl FnOnce(&str) -> Result<T, Fault>) -> Option<T> {
        let text = self.text().map(str::trim).filter(|text| !text.is_empty())?;
        read(text).map_err(|fault| self.fail(format!("the value {}", fault.cause), fault.remedy)).ok()
    }

    /// The words of a list, which may also be joined by commas or spaces, each with its place.
    pub fn words(&self) -> Vec<(&'a str, Self)> {
        let mut words = Vec::new();
        for item in self.items() {
            let parts = item.text().unwrap_or_default().split(|c: char| c == ',' || c.is_whitespace());
            let parts = parts.filter(|word| !word.is_empty()).take(MAX_WORDS + 1);
            words.extend(parts.map(|word| (word, item.clone())));
            if words.len() > MAX_WORDS {
                self.fail(
                    format!("this lists more than {MAX_WORDS} items"),
                    "join them into wider ranges or patterns",
                );
                return Vec::new();
            }
        }
        words
    }

    /// Every word, read and without repeats.
    pub fn list<T: PartialEq>(&self, read: impl Fn(&str) -> Result<T, Fault>) -> Vec<T> {
        let mut values = Vec::new();
        for (word, field) in self.words() {
            values.extend(field.accept(word, read(word)).filter(|value| !values.contains(value)));
        }
        values
    }

    pub fn boolean(&self) -> Option<bool> {
        self.read_as(|| Type::Boolean);
        self.parse(|text| {
            yaml::boolean(text).ok_or_else(|| Fault::new("is no switch", "write true or false"))
        })
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> Option<u32> {
        self.read_as(|| Type::Number(range.clone()));
        self.parse(|text| {
            text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                let remedy = format!("write a whole number from {} to {}", range.start(), range.end());
                Fault::new("is not a number that fits here", remedy)
            })
        })
    }

    /// One of `choices`, in any letter case.
    pub fn choice(&self, choices: &[&'static str]) -> Option<&'static str> {
        self.read_as(|| Type::Choice(choices.into()));
        self.parse(|text| super::syntax::choice(text, choices))
    }

    /// A mapping that belongs to another program.
    pub fn object(&self) -> Map<String, Value> {
        self.read_as(|| Type::Object);
        self.entries().into_iter().map(|(key, field)| (key.to_owned(), field.value(key))).collect()
    }

    /// A secret is text, even if it is all digits. A feature gate may sound like one, and stays a switch.
    pub fn value(&self, key: &str) -> Value {
        match self.kind {
            Kind::Null => Value::Null,
            Kind::Scalar { text, plain: true } => match yaml::typed(text) {
                switch @ Value::Bool(_) if !key.eq_ignore_ascii_case("password") => switch,
                _ if sounds_secret(key) => text.as_str().into(),
                typed => typed,
            },
            Kind::Scalar { text, plain: false } => text.as_str().into(),
            Kind::List(_) => self.items().iter().map(|item| item.value(key)).collect(),
            Kind::Map(_) => self.object().into(),
        }
    }
}

/// Text from the file, fit for a message: short, on one line, and without what may be a URL's password.
fn shown(text: &str) -> String {
    let text = text.rsplit_once('@').map_or(text.to_owned(), |(_, host)| format!("{MASK}@{host}"));
    text.chars().take(100).collect::<String>().escape_debug().to_string()
}
