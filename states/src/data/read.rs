use std::collections::{HashMap, HashSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_model::Secret;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use serde_json::Value;

use super::{Dialect, Item, Shape, python_text, reindent::reindent, scalar};

pub const MAX_DEPTH: usize = 100;
pub const MAX_ITEMS: usize = 1_000_000;
/// An alias copies text too: this many bytes count as one more item.
pub const BYTES_PER_ITEM: usize = 64;

/// Why text is not YAML.
#[derive(Debug)]
pub struct Fault {
    pub line: usize,
    reason: String,
    /// The text at fault, kept apart since it may be secret.
    quote: Option<String>,
}

impl Fault {
    fn new(line: usize, reason: impl Into<String>) -> Self {
        Self { line, reason: reason.into(), quote: None }
    }

    pub fn describe(&self, discreet: bool) -> String {
        match &self.quote {
            Some(quote) if !discreet => format!("bad YAML at `{quote}`: {}", self.reason),
            _ => format!("bad YAML: {}", self.reason),
        }
    }
}

pub struct Stream {
    pub documents: Vec<Item>,
    /// What was tagged `!secret`.
    pub secrets: Vec<Secret>,
    /// With aliases expanded.
    pub items: usize,
}

impl Stream {
    /// The one document, or null if there is none.
    pub fn single(self) -> Result<Item, Fault> {
        let mut documents = self.documents.into_iter().filter(|document| !document.is_null());
        match (documents.next(), documents.next()) {
            (_, Some(second)) => {
                Err(Fault::new(second.line, "a second document begins; remove the `---` before it"))
            }
            (first, None) => Ok(first.unwrap_or(Shape::Scalar(Value::Null).into())),
        }
    }
}

pub fn read(text: &str, dialect: Dialect) -> Result<Stream, Fault> {
    // The parser may take in all that stands between two brackets before it yields the first value.
    if text.matches(',').count() > 2 * MAX_ITEMS {
        return Err(Fault::new(1, format!("it has more than {} commas", 2 * MAX_ITEMS)));
    }
    read_strictly(text, dialect).or_else(|fault| match reindent(text) {
        indented if indented.len() == text.len() => Err(fault),
        // A bracket that is never closed takes in the rest: the first fault is then the nearer.
        indented => read_strictly(&indented, dialect)
            .map_err(|later| if later.line >= text.lines().count() { fault } else { later }),
    })
}

fn read_strictly(text: &str, dialect: Dialect) -> Result<Stream, Fault> {
    let parser = Parser::new_from_str(text);
    let is_anchored = |line: &str| {
        line.trim_start().starts_with('&')
            && line.split_whitespace().next().is_some_and(|it| it.ends_with(':'))
    };
    let lines = (1..).zip(text.contains('&').then(|| text.lines()).into_iter().flatten());
    let anchored_nulls = lines.filter(|(_, line)| is_anchored(line)).map(|(number, _)| number).collect();
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    let open_end = (dialect == Dialect::Salt && !last_line.trim().is_empty())
        .then(|| (text.lines().count(), last_line.chars().count()));
    let mut reader = Reader {
        anchored_nulls,
        open_end,
        parser,
        dialect,
        anchors: HashMap::new(),
        items: 0,
        secrets: Vec::new(),
    };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => {
                return Ok(Stream { documents, secrets: reader.secrets, items: reader.items });
            }
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, line) => documents.push(reader.item(event, line, 0)?),
        }
    }
}

struct Reader<'a> {
    /// The lines that begin with an anchor and a colon.
    anchored_nulls: HashSet<usize>,
    /// The line and column at which the text ends, if it has no final newline.
    open_end: Option<(usize, usize)>,
    parser: Parser<'a, StrInput<'a>>,
    dialect: Dialect,
    anchors: HashMap<usize, Item>,
    items: usize,
    secrets: Vec<Secret>,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Fault> {
        match self.parser.next_event() {
            // The parser supplies a final newline, which Salt's does not.
            Some(Ok((
                Event::Scalar(text, style @ (ScalarStyle::Literal | ScalarStyle::Folded), anchor, tag),
                span,
            ))) if self.open_end.is_some_and(|end| (span.end.line(), span.end.col()) >= end) => {
                let text = text.strip_suffix('\n').unwrap_or(&text).to_owned();
                Ok((Event::Scalar(text.into(), style, anchor, tag), span.start.line()))
            }
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(Fault::new(error.marker().line(), error.info())),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    fn item(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Item, Fault> {
        self.count(line, depth, 1)?;
        let (shape, anchor, tag) = match event {
            Event::Alias(anchor) => {
                let item =
                    self.anchors.get(&anchor).ok_or(Fault::new(line, "an alias is inside its own anchor"))?;
                let (item, (height, size)) = (item.clone(), measure(item));
                return self.count(line, depth + height, size).map(|()| item);
            }
            Event::Scalar(text, style, anchor, tag) => {
                let value = self.scalar(&text, style, tag.as_deref());
                let is_bare =
                    self.dialect == Dialect::Foreign && style == ScalarStyle::Plain && tag.is_none();
                let value = match value.ok_or(Fault::new(line, "the value does not suit its tag"))? {
                    Value::String(word) if is_bare && scalar::may_be_typed(&word) => Shape::Verbatim(word),
                    value => Shape::Scalar(value),
                };
                // In YAML 1.1 a colon ends an anchor's name, so `&a: b` is a map whose key is null.
                match anchor != 0 && self.anchored_nulls.contains(&line) {
                    true => {
                        (Shape::Map(vec![(Shape::Scalar(Value::Null).into(), value.into())]), anchor, tag)
                    }
                    false => (value, anchor, tag),
                }
            }
            Event::SequenceStart(anchor, tag) => {
                let mut items = Vec::new();
                loop {
                    match self.next()? {
                        (Event::SequenceEnd, _) => break (Shape::List(items), anchor, tag),
                        (event, line) => items.push(self.item(event, line, depth + 1)?),
                    }
                }
            }
            Event::MappingStart(anchor, tag) => (Shape::Map(self.entries(depth + 1)?), anchor, tag),
            _ => return Err(Fault::new(line, "a value is missing")),
        };
        let item = Item { line, shape };
        match tag {
            Some(tag) if is_secret(&tag) => self.keep_secret(&item),
            // A lone `!` names no type.
            Some(tag) if !tag.is_yaml_core_schema() && tag.suffix != "!" => {
                let reason = "the only tag is !secret; quote a value that begins with `!`";
                return Err(Fault { quote: Some(tag.to_string()), ..Fault::new(line, reason) });
            }
            _ => {}
        }
        if anchor != 0 {
            self.count(line, depth, measure(&item).1)?;
            self.anchors.insert(anchor, item.clone());
        }
        Ok(item)
    }

    fn count(&mut self, line: usize, depth: usize, items: usize) -> Result<(), Fault> {
        self.items += items;
        if depth > MAX_DEPTH {
            return Err(Fault::new(line, format!("it is nested more than {MAX_DEPTH} deep")));
        }
        if self.items > MAX_ITEMS {
            return Err(Fault::new(
                line,
                format!("it has more than {MAX_ITEMS} values once aliases are expanded"),
            ));
        }
        Ok(())
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Option<Value> {
        let resolved = || scalar::resolve(text, self.dialect);
        match tag.map(|tag| tag.suffix.as_str()) {
            Some("str") => Some(text.into()),
            Some("!") if text.is_empty() => Some(text.into()),
            Some("int") => Some(resolved()).filter(Value::is_number),
            Some("bool") => Some(resolved()).filter(Value::is_boolean),
            Some("float") => text.parse::<f64>().ok().map(Value::from),
            Some("binary") => {
                let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()?;
                String::from_utf8(bytes).ok().map(Value::from)
            }
            _ if style != ScalarStyle::Plain => Some(text.into()),
            // A password such as 0123 or `no` must come out as it was typed.
            Some("secret") if !text.is_empty() && python_text(&resolved()) != text => Some(text.into()),
            _ => Some(resolved()),
        }
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<(Item, Item)>, Fault> {
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        loop {
            let (event, line) = self.next()?;
            let merges = match &event {
                Event::MappingEnd => break,
                event => matches!(event, Event::Scalar(text, ScalarStyle::Plain, ..) if text == "<<"),
            };
            let key = self.item(event, line, depth)?;
            let (event, value_line) = self.next()?;
            let value = self.item(event, value_line, depth)?;
            if merges {
                for source in value.list().unwrap_or(std::slice::from_ref(&value)) {
                    merged.extend_from_slice(source.map().ok_or(Fault::new(line, "`<<` takes maps"))?);
                }
            } else if !matches!(key.shape, Shape::Scalar(_) | Shape::Verbatim(_)) {
                return Err(Fault::new(
                    line,
                    "a key is a list or a map; quote a value that begins with `{` or `[`",
                ));
            } else if keys.insert(key.key()) {
                entries.push((key, value));
            } else {
                let reason = "the same key is earlier in this map; rename or remove one";
                return Err(Fault { quote: Some(key.key()), ..Fault::new(line, reason) });
            }
        }
        // A map's own keys beat merged ones, and an earlier source beats a later one.
        merged.retain(|(key, _)| keys.insert(key.key()));
        merged.extend(entries);
        Ok(merged)
    }

    fn keep_secret(&mut self, item: &Item) {
        match &item.shape {
            Shape::Scalar(Value::Null | Value::Bool(_)) => {}
            Shape::Scalar(value) => self.secrets.push(Secret::new(python_text(value))),
            Shape::Verbatim(text) => self.secrets.push(Secret::new(text)),
            Shape::List(items) => items.iter().for_each(|item| self.keep_secret(item)),
            Shape::Map(entries) => entries.iter().for_each(|(_, value)| self.keep_secret(value)),
        }
    }
}

fn is_secret(tag: &Tag) -> bool {
    tag.handle == "!" && tag.suffix == "secret"
}

/// How deep an item is, and how many items it counts for.
pub fn measure(item: &Item) -> (usize, usize) {
    let add = |(height, size): (usize, usize), child: &Item| {
        let (child_height, child_size) = measure(child);
        (height.max(child_height + 1), size + child_size)
    };
    match &item.shape {
        Shape::Scalar(value) => (0, 1 + value.as_str().map_or(0, str::len) / BYTES_PER_ITEM),
        Shape::Verbatim(text) => (0, 1 + text.len() / BYTES_PER_ITEM),
        Shape::List(items) => items.iter().fold((0, 1), add),
        Shape::Map(entries) => entries.iter().flat_map(|(key, value)| [key, value]).fold((0, 1), add),
    }
}
