//! YAML as a tree that remembers lines, and keeps every scalar as it was typed.

use std::collections::{BTreeMap, BTreeSet};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::Value;

use super::Fault;

const NO_BREAK_SPACE: char = '\u{a0}';
pub const MAX_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 48;
/// Aliases multiply: a few lines of them can stand for more nodes than memory holds.
const MAX_NODES: usize = 1_000_000;

#[derive(Debug, Clone)]
pub struct Node {
    /// For the value of a key, the key's line.
    pub line: usize,
    pub kind: Kind,
}

#[derive(Debug, Clone)]
pub enum Kind {
    Null,
    /// `plain` where it has no quotes, so that it may stand for a number or a boolean.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    /// A key that is given twice is here twice.
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Node> {
        let Kind::Map(entries) = &self.kind else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    fn height(&self) -> usize {
        let below = match &self.kind {
            Kind::Null | Kind::Scalar { .. } => None,
            Kind::List(items) => items.iter().map(Self::height).max(),
            Kind::Map(entries) => entries.iter().map(|(_, node)| node.height()).max(),
        };
        below.map_or(0, |height| height + 1)
    }
}

impl Kind {
    /// In nodes. Long text counts for several.
    pub fn size(&self) -> usize {
        1 + match self {
            Self::Null => 0,
            Self::Scalar { text, .. } => text.len() / 64,
            Self::List(items) => items.iter().map(|node| node.kind.size()).sum(),
            Self::Map(entries) => entries.iter().map(|(key, node)| key.len() / 64 + node.kind.size()).sum(),
        }
    }
}

/// YAML 1.1's booleans, which is how Kubernetes reads its own files.
pub fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// What a scalar without quotes means where saltern does not know the type.
pub fn typed(text: &str) -> Value {
    let number = || text.parse().ok().map(Value::Number);
    boolean(text).map(Value::Bool).or_else(number).unwrap_or_else(|| text.into())
}

/// A fault, and its line.
type Error = (usize, Fault);

pub fn load(text: &str) -> Result<Node, Error> {
    if text.len() > MAX_BYTES {
        let cause = format!("the file is over {} MiB", MAX_BYTES >> 20);
        return Err((
            1,
            Fault::new(cause, "check that it is the right one, and put shared settings in nodeDefaults"),
        ));
    }
    // The parser may take in all that stands between two brackets before it yields the first value.
    if text.matches(',').count() > MAX_NODES {
        return Err((
            1,
            Fault::new(format!("the file has over {MAX_NODES} commas"), "check that it is the right one"),
        ));
    }
    // The parser stumbles over a no-break space some lines later, and never names it.
    let tree = document(text);
    let upto = tree.as_ref().err().map_or(0, |(line, _)| *line);
    if let Some(index) = text.lines().take(upto).position(|line| line.starts_with("```")) {
        return Err((
            index + 1,
            Fault::new("this line is Markdown's, and no YAML", "remove the lines of backticks"),
        ));
    }
    let is_misplaced = |line: &str| !line.trim_start().starts_with('#') && line.contains(NO_BREAK_SPACE);
    match text.lines().take(upto).position(is_misplaced) {
        Some(index) => Err((index + 1, no_break_space())),
        None => tree,
    }
}

fn no_break_space() -> Fault {
    Fault::new("this line has a no-break space, as text from a web page does", "type its spaces again")
}

fn document(text: &str) -> Result<Node, Error> {
    let parser = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
    let mut loader = Loader { parser, anchors: BTreeMap::new(), nodes: 0 };
    let mut root = Node { line: 1, kind: Kind::Null };
    loop {
        match loader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, line) => match (loader.node(event, line, 0)?, &root.kind) {
                (Node { kind: Kind::Null, .. }, _) => {}
                (document, Kind::Null) => root = document,
                _ => {
                    return Err((
                        line,
                        Fault::new("a second document starts here", "remove the --- above it"),
                    ));
                }
            },
        }
    }
}

struct Loader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: BTreeMap<usize, Node>,
    nodes: usize,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Error> {
        match self.parser.next_event() {
            None => Ok((Event::StreamEnd, 1)),
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => {
                let remedy = "indent with spaces, put a space after each key's colon, close brackets, \
                              and quote values that hold punctuation";
                Err((error.marker().line(), Fault::new(format!("not valid YAML: {}", error.info()), remedy)))
            }
        }
    }

    fn node(&mut self, event: Event, line: usize, depth: usize) -> Result<Node, Error> {
        let refuse = |cause: &str, remedy: &str| Err((line, Fault::new(cause, remedy)));
        self.count(line, depth, 1)?;
        let (kind, anchor) = match event {
            Event::Scalar(_, _, _, Some(tag)) if !(tag.is_yaml_core_schema() && tag.suffix == "str") => {
                return refuse("a value that starts with ! is a YAML tag", "put the value in quotes");
            }
            Event::Scalar(text, ScalarStyle::Plain, ..) if text.contains(":\u{a0}") => {
                return Err((line, no_break_space()));
            }
            Event::Scalar(text, style, anchor, tag) => {
                let plain = style == ScalarStyle::Plain && tag.is_none();
                let null = plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                (if null { Kind::Null } else { Kind::Scalar { text: text.into_owned(), plain } }, anchor)
            }
            Event::SequenceStart(anchor, _) => (self.list(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(depth)?, anchor),
            Event::Alias(anchor) => {
                let Some(node) = self.anchors.get(&anchor) else {
                    return refuse("this alias refers to itself", "write the value out");
                };
                let (kind, height, size) = (node.kind.clone(), node.height(), node.kind.size());
                self.count(line, depth + height, size)?;
                (kind, 0)
            }
            _ => return refuse("the file ends too soon", "check that it was copied whole"),
        };
        let node = Node { line, kind };
        if anchor != 0 {
            self.count(line, depth, node.kind.size())?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn count(&mut self, line: usize, depth: usize, nodes: usize) -> Result<(), Error> {
        self.nodes += nodes;
        if depth > MAX_DEPTH {
            return Err((
                line,
                Fault::new("this is nested too deeply", "check the brackets and the indentation"),
            ));
        }
        if self.nodes > MAX_NODES {
            let cause = format!("there are over {MAX_NODES} values once aliases are expanded");
            return Err((line, Fault::new(cause, "put shared settings in nodeDefaults")));
        }
        Ok(())
    }

    fn list(&mut self, depth: usize) -> Result<Kind, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Kind::List(items)),
                (event, line) => items.push(self.node(event, line, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Kind, Error> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        loop {
            let (key, line) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, ..), line) if key.contains(NO_BREAK_SPACE) => {
                    return Err((line, no_break_space()));
                }
                (Event::Scalar(key, ..), line) => (key.into_owned(), line),
                (_, line) => {
                    let remedy = "write it as a plain word; fill in any {{ template }} that is left";
                    return Err((line, Fault::new("this key is not text", remedy)));
                }
            };
            let (event, _) = self.next()?;
            let value = self.node(event, line, depth + 1)?;
            match (key.as_str(), value.kind) {
                ("<<", Kind::List(sources)) => merged.extend(sources),
                ("<<", kind) => merged.push(Node { line, kind }),
                (_, kind) => entries.push((key, Node { line, kind })),
            }
        }
        let mut given = BTreeSet::new();
        let mut counted = 0;
        for source in merged {
            let Kind::Map(more) = source.kind else {
                return Err((source.line, Fault::new("<< merges only mappings", "give it the alias of one")));
            };
            given.extend(entries[counted..].iter().map(|(key, _)| key.clone()));
            counted = entries.len();
            entries.extend(more.into_iter().filter(|(key, _)| !given.contains(key)));
        }
        Ok(Kind::Map(entries))
    }
}
