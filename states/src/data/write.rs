use serde_json::Value;

use super::{Dialect, Item, Shape, scalar};

/// YAML allows no longer key in a block, unless `?` announces it.
const MAX_SIMPLE_KEY: usize = 1000;

/// JSON with Python's spacing. It is also YAML for the same value, so it can stand in an SLS.
#[derive(Default)]
pub struct Json {
    pub indent: Option<usize>,
    /// Escapes what Jinja's `tojson` does.
    pub for_html: bool,
}

impl Json {
    pub fn write(&self, item: &Item) -> String {
        self.at_depth(item, 0)
    }

    fn at_depth(&self, item: &Item, depth: usize) -> String {
        match &item.shape {
            Shape::Scalar(Value::String(text)) => self.string(text),
            Shape::Scalar(other) => literal(other),
            Shape::Verbatim(text) => text.clone(),
            Shape::List(items) => self.enclose(
                ['[', ']'],
                items.iter().map(|item| self.at_depth(item, depth + 1)).collect(),
                depth,
            ),
            Shape::Map(entries) => {
                let entry = |(key, value): &(Item, Item)| {
                    format!("{}: {}", self.string(&key.key()), self.at_depth(value, depth + 1))
                };
                self.enclose(['{', '}'], entries.iter().map(entry).collect(), depth)
            }
        }
    }

    fn enclose(&self, [open, close]: [char; 2], parts: Vec<String>, depth: usize) -> String {
        match self.indent {
            Some(width) if !parts.is_empty() => {
                let [outer, inner] =
                    [depth, depth + 1].map(|depth| format!("\n{}", " ".repeat(width * depth)));
                format!("{open}{inner}{}{outer}{close}", parts.join(&format!(",{inner}")))
            }
            _ => format!("{open}{}{close}", parts.join(", ")),
        }
    }

    fn string(&self, text: &str) -> String {
        // YAML has no surrogate pairs, so what lies beyond them is never escaped.
        quote(text, |found| self.for_html && matches!(found, '<' | '>' | '&' | '\'' | '\u{80}'..='\u{ffff}'))
    }
}

pub fn double_quoted(text: &str) -> String {
    quote(text, |_| false)
}

fn quote(text: &str, also_escape: impl Fn(char) -> bool) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted += "\\n",
            '\r' => quoted += "\\r",
            '\t' => quoted += "\\t",
            _ if is_unprintable(character) || also_escape(character) => {
                quoted += &format!("\\u{:04x}", u32::from(character));
            }
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// A scalar other than text. YAML 1.1 takes an exponent only with a point and a sign.
fn literal(value: &Value) -> String {
    let text = value.to_string();
    match text.split_once('e').filter(|_| value.is_f64()) {
        Some((mantissa, exponent)) => {
            let point = if mantissa.contains('.') { "" } else { ".0" };
            let sign = if exponent.starts_with(['-', '+']) { "" } else { "+" };
            format!("{mantissa}{point}e{sign}{exponent}")
        }
        None => text,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum YamlStyle {
    /// On one line.
    Flow,
    Block,
    /// A block, in which a list or a map that holds only scalars is on one line.
    Mixed,
    /// A block for other programs to read: some of them take `y` and `n` for booleans.
    File,
}

/// The text has no final newline.
pub fn to_yaml(item: &Item, style: YamlStyle) -> String {
    let is_scalar = |item: &Item| matches!(item.shape, Shape::Scalar(_) | Shape::Verbatim(_));
    let is_flat = |item: &Item| match &item.shape {
        Shape::List(items) => items.iter().all(is_scalar),
        Shape::Map(entries) => entries.iter().all(|(_, value)| is_scalar(value)),
        Shape::Scalar(_) | Shape::Verbatim(_) => false,
    };
    let style = if style == YamlStyle::Mixed && is_flat(item) { YamlStyle::Flow } else { style };
    let block = style != YamlStyle::Flow;
    let nested = |item| to_yaml(item, style).replace('\n', "\n  ");
    match &item.shape {
        Shape::Scalar(Value::String(text))
            if style == YamlStyle::File && matches!(&**text, "y" | "Y" | "n" | "N") =>
        {
            format!("'{text}'")
        }
        Shape::Scalar(Value::String(text)) => yaml_string(text, block),
        Shape::Scalar(other) => literal(other),
        Shape::Verbatim(text) => text.clone(),
        Shape::List(items) if block && !items.is_empty() => {
            join(items, "\n", |item| format!("- {}", nested(item)))
        }
        Shape::Map(entries) if block && !entries.is_empty() => join(entries, "\n", |(key, value)| {
            let mut key = to_yaml(key, YamlStyle::Block);
            if key.len() > MAX_SIMPLE_KEY {
                key = format!("? {key}\n");
            }
            match &value.shape {
                _ if style == YamlStyle::Mixed && is_flat(value) => {
                    format!("{key}: {}", to_yaml(value, style))
                }
                Shape::List(items) if !items.is_empty() => format!("{key}:\n{}", to_yaml(value, style)),
                Shape::Map(entries) if !entries.is_empty() => format!("{key}:\n  {}", nested(value)),
                _ => format!("{key}: {}", to_yaml(value, style)),
            }
        }),
        Shape::List(items) => format!("[{}]", join(items, ", ", nested)),
        Shape::Map(entries) => {
            format!(
                "{{{}}}",
                join(entries, ", ", |(key, value)| format!("{}: {}", nested(key), nested(value)))
            )
        }
    }
}

fn join<'a, T>(items: &'a [T], separator: &str, write: impl Fn(&'a T) -> String) -> String {
    items.iter().map(write).collect::<Vec<_>>().join(separator)
}

fn yaml_string(text: &str, block: bool) -> String {
    if text.contains(is_unprintable) {
        return double_quoted(text);
    }
    let is_date = text.len() >= 10 && text.bytes().take(10).all(|byte| byte.is_ascii_digit() || byte == b'-');
    let has_other_type =
        [Dialect::Salt, Dialect::Manifest].iter().any(|dialect| !scalar::resolve(text, *dialect).is_string())
            || (text.parse::<f64>().is_ok() && text.contains(|found: char| found.is_ascii_digit()))
            || is_date
            || matches!(&*text.to_lowercase(), "<<" | "=" | ".inf" | "-.inf" | "+.inf" | ".nan");
    let has_syntax = text.starts_with(|first| " #,[]{}&*!|>'\"%@`".contains(first))
        || ["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
        || (!block && (text.contains([',', '[', ']', '{', '}', '?', ':']) || text.ends_with(" -")));
    if has_other_type || has_syntax { format!("'{}'", text.replace('\'', "''")) } else { text.to_owned() }
}
