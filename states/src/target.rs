//! Salt's compound targets, for top files and the command line.

use std::{fmt, iter::Peekable, net::IpAddr, str::FromStr};

use fancy_regex::Regex;
use ipnet::IpNet;
use saltern_model::glob;
use saltern_model::{Invalid, Role};
use serde_json::Value;

use crate::data::python_text;

/// Room for a list of ten thousand of the longest names.
const MAX_BYTES: usize = 1 << 20;
const MAX_WORDS: usize = 500;
/// Of a grain or pillar query, which is read once for each of its delimiters.
const MAX_QUERY_BYTES: usize = 16 << 10;
const MAX_KEYS: usize = 32;

/// Which nodes are meant, such as `w* and not ( G@os:Debian or R@etcd )`.
#[derive(Debug, Clone)]
pub struct Target {
    text: String,
    expression: Expression,
}

/// What a target is matched against.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub id: &'a str,
    pub grains: &'a Value,
    pub pillar: &'a Value,
}

#[derive(Debug, Clone)]
enum Expression {
    Any(Vec<Expression>),
    All(Vec<Expression>),
    Not(Box<Expression>),
    Id(Pattern),
    Grain(Query),
    Pillar(Query),
    Subnet(IpNet),
}

#[derive(Debug, Clone)]
enum Pattern {
    Exact(String),
    Glob(String),
    Regex(Box<Regex>),
}

/// `a:b:c` may mean the key `a` with the value `b:c`, or `a:b` with `c`: each reading is kept.
#[derive(Debug, Clone)]
struct Query(Vec<(Vec<String>, Pattern)>);

impl Target {
    /// Reads a target of one of Salt's kinds, as `match:` in a top file names them.
    pub fn of_kind(kind: &str, text: &str) -> Result<Self, Invalid> {
        check_length(text)?;
        let expression = match kind {
            "compound" => return text.parse(),
            "glob" => Ok(Expression::Id(Pattern::Glob(text.into()))),
            "list" => matcher('L', ":", text),
            "pcre" => matcher('E', ":", text),
            "grain" => matcher('G', ":", text),
            "grain_pcre" => matcher('P', ":", text),
            "pillar" => matcher('I', ":", text),
            "pillar_pcre" => matcher('J', ":", text),
            "pillar_exact" => {
                Query::new(text, ":", |text| Ok(Pattern::Exact(text.to_lowercase()))).map(Expression::Pillar)
            }
            "ipcidr" => matcher('S', ":", text),
            _ => Err(format!(
                "`{kind}` is not a kind of match: use compound, glob, list, pcre, grain, pillar or ipcidr"
            )),
        };
        Self::new(text, expression)
    }

    fn new(text: &str, expression: Result<Expression, String>) -> Result<Self, Invalid> {
        let expression = expression
            .map_err(|reason| Invalid(format!("the target `{text:.300}` is not valid: {reason}")))?;
        Ok(Self { text: text.to_owned(), expression })
    }

    pub fn matches(&self, subject: &Subject) -> bool {
        self.expression.matches(subject)
    }

    /// Whether [`Subject::pillar`] is read. It holds the roles too.
    pub fn needs_pillar(&self) -> bool {
        self.expression.has(&|leaf| matches!(leaf, Expression::Pillar(_)))
    }

    /// Whether it reads a key under `key` in the pillar that `is_meant` picks out by its path from there.
    pub(crate) fn reads_under(&self, key: &str, is_meant: impl Fn(&[String]) -> bool) -> bool {
        self.expression.has(&|leaf| match leaf {
            Expression::Pillar(Query(readings)) => {
                readings.iter().any(|(path, _)| path[0] == key && is_meant(&path[1..]))
            }
            _ => false,
        })
    }

    /// Whether it depends on what a node says about itself.
    pub fn needs_facts(&self) -> bool {
        self.expression.has(&|leaf| match leaf {
            Expression::Grain(Query(readings)) => readings.iter().any(|(path, _)| path[0] != "id"),
            leaf => matches!(leaf, Expression::Subnet(_)),
        })
    }
}

impl FromStr for Target {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        check_length(text)?;
        let words = words(text);
        if words.len() > MAX_WORDS {
            return Err(Invalid(format!("a target has at most {MAX_WORDS} words: list names as L@a,b,c")));
        }
        let mut words = words.into_iter().peekable();
        let expression = any(&mut words).and_then(|expression| match words.next() {
            Some(word) => Err(format!("expected `and` or `or` before `{word:.300}`")),
            None => Ok(expression),
        });
        Self::new(text, expression)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

saltern_model::serde_as_text!(Target);

fn check_length(text: &str) -> Result<(), Invalid> {
    if text.len() > MAX_BYTES {
        return Err(Invalid(format!("a target is at most {} MiB: use a pattern or a role", MAX_BYTES >> 20)));
    }
    Ok(())
}

/// Splits at spaces, and takes off the brackets that are no part of a word's own pattern.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for mut word in text.split_whitespace() {
        while let Some(rest) = word.strip_prefix('(') {
            words.push("(");
            word = rest;
        }
        let unpaired = word.matches(')').count().saturating_sub(word.matches('(').count());
        let closing = unpaired.min(word.len() - word.trim_end_matches(')').len());
        words.extend(Some(&word[..word.len() - closing]).filter(|word| !word.is_empty()));
        words.extend(std::iter::repeat_n(")", closing));
    }
    words
}

type Words<'a> = Peekable<std::vec::IntoIter<&'a str>>;

fn any(words: &mut Words) -> Result<Expression, String> {
    let mut choices = vec![all(words)?];
    while words.next_if_eq(&"or").is_some() {
        choices.push(all(words)?);
    }
    Ok(Expression::Any(choices))
}

fn all(words: &mut Words) -> Result<Expression, String> {
    let mut parts = vec![one(words)?];
    // As in Salt, `a not b` means `a and not b`.
    while words.next_if_eq(&"and").is_some() || words.peek() == Some(&"not") {
        parts.push(one(words)?);
    }
    Ok(Expression::All(parts))
}

fn one(words: &mut Words) -> Result<Expression, String> {
    let word = words.next().ok_or("it ends where a name or a pattern should come")?;
    match word {
        "not" => Ok(Expression::Not(Box::new(one(words)?))),
        "(" => {
            let inner = any(words)?;
            words.next_if_eq(&")").map(|_| inner).ok_or_else(|| "a bracket is not closed".into())
        }
        "and" | "or" | ")" => Err(format!("expected a name or a pattern before `{word:.300}`")),
        _ => {
            match word.split_once('@').and_then(|(prefix, rest)| Some((prefix.split_at_checked(1)?, rest))) {
                Some(((letter, delimiter), rest)) if delimiter.len() <= 1 => {
                    let letter = letter.chars().next().unwrap_or_default();
                    matcher(letter, if delimiter.is_empty() { ":" } else { delimiter }, rest)
                }
                _ if word.contains(',') => matcher('L', ":", word),
                _ => Ok(Expression::Id(Pattern::Glob(word.into()))),
            }
        }
    }
}

fn matcher(letter: char, delimiter: &str, text: &str) -> Result<Expression, String> {
    let regex = |flags: &str, text: &str| match Regex::new(&format!("{flags}^(?:{text})")) {
        Ok(regex) => Ok(Pattern::Regex(Box::new(regex))),
        Err(_) => Err(format!("`{text:.300}` is not a regular expression")),
    };
    let globs = || Query::new(text, delimiter, |text| Ok(Pattern::Glob(text.to_lowercase())));
    let regexes = || Query::new(text, delimiter, |text| regex("(?i)", text));
    Ok(match letter {
        'L' => Expression::Any(
            text.split(',').map(|id| Expression::Id(Pattern::Exact(id.trim().into()))).collect(),
        ),
        'E' => Expression::Id(regex("", text)?),
        'G' => Expression::Grain(globs()?),
        'P' => Expression::Grain(regexes()?),
        'I' => Expression::Pillar(globs()?),
        'J' => Expression::Pillar(regexes()?),
        'S' => {
            let subnet = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            Expression::Subnet(subnet.map_err(|_| format!("`{text:.300}` is not an address or a subnet"))?)
        }
        'R' => {
            let role = text.parse::<Role>().map_err(|error| error.to_string())?;
            let path = vec!["saltern".into(), "roles".into()];
            Expression::Pillar(Query(vec![(path, Pattern::Exact(role.to_string()))]))
        }
        _ => return Err(format!("`{letter}@` is not a matcher: use G@, P@, I@, J@, L@, E@, S@ or R@")),
    })
}

impl Expression {
    fn matches(&self, subject: &Subject) -> bool {
        match self {
            Self::Any(choices) => choices.iter().any(|choice| choice.matches(subject)),
            Self::All(parts) => parts.iter().all(|part| part.matches(subject)),
            Self::Not(inner) => !inner.matches(subject),
            Self::Id(pattern) => pattern.matches(subject.id),
            Self::Grain(query) => query.matches(subject.grains),
            Self::Pillar(query) => query.matches(subject.pillar),
            Self::Subnet(subnet) => ["ipv4", "ipv6"]
                .iter()
                .filter_map(|family| subject.grains[family].as_array())
                .flatten()
                .filter_map(|address| address.as_str()?.parse::<IpAddr>().ok())
                .any(|address| subnet.contains(&address)),
        }
    }

    fn has(&self, wanted: &dyn Fn(&Self) -> bool) -> bool {
        match self {
            Self::Any(parts) | Self::All(parts) => parts.iter().any(|part| part.has(wanted)),
            Self::Not(inner) => inner.has(wanted),
            leaf => wanted(leaf),
        }
    }
}

impl Pattern {
    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Exact(wanted) => wanted == text,
            Self::Glob(pattern) => glob::matches(pattern, text),
            Self::Regex(regex) => regex.is_match(text).unwrap_or(false),
        }
    }
}

impl Query {
    fn new(
        text: &str,
        delimiter: &str,
        pattern: impl Fn(&str) -> Result<Pattern, String>,
    ) -> Result<Self, String> {
        if text.len() > MAX_QUERY_BYTES || text.matches(delimiter).count() > MAX_KEYS {
            return Err(format!(
                "a key and its value have at most {MAX_KEYS} parts and {MAX_QUERY_BYTES} bytes"
            ));
        }
        let mut readings = Vec::new();
        for (at, _) in text.match_indices(delimiter) {
            match pattern(&text[at + delimiter.len()..]) {
                Ok(pattern) => {
                    readings.push((text[..at].split(delimiter).map(Into::into).collect(), pattern))
                }
                Err(reason) if readings.is_empty() => return Err(reason),
                Err(_) => {}
            }
        }
        if readings.is_empty() {
            return Err(format!("`{text:.300}` needs a key and a value, as in os:Debian"));
        }
        Ok(Self(readings))
    }

    fn matches(&self, data: &Value) -> bool {
        self.0.iter().any(|(path, pattern)| holds(data, path, pattern))
    }
}

/// Values are compared without regard to case. A list matches by any item, and a map by any key.
fn holds(data: &Value, path: &[String], pattern: &Pattern) -> bool {
    match (data, path) {
        (Value::Array(items), [index, rest @ ..]) if let Ok(index) = index.parse::<usize>() => {
            items.get(index).is_some_and(|item| holds(item, rest, pattern))
        }
        (Value::Array(items), _) => items.iter().any(|item| holds(item, path, pattern)),
        (Value::Object(map), []) => map.keys().any(|key| pattern.matches(&key.to_lowercase())),
        (Value::Object(map), [key, rest @ ..]) if key == "*" => {
            map.values().any(|item| holds(item, rest, pattern))
        }
        (Value::Object(map), [key, rest @ ..]) => map.get(key).is_some_and(|item| holds(item, rest, pattern)),
        (scalar, []) => pattern.matches(&python_text(scalar).to_lowercase()),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_matcher_selects_and_rejects() {
        let grains = json!({"os": "Debian", "ipv4": ["192.0.2.7"], "ipv6": ["2001:db8::7"], "num_cpus": 4});
        let pillar =
            json!({"saltern": {"roles": ["etcd"]}, "site": {"url": "a:b"}, "users": [{"name": "ada"}]});
        let subject = Subject { id: "w7", grains: &grains, pillar: &pillar };
        let matches = |text: &str| text.parse::<Target>().unwrap().matches(&subject);
        for text in [
            "w*",
            "w1,w7",
            "L@w7",
            r"E@w(\d)",
            "G@os:deb*",
            "P@os:(Ubuntu|Debian)",
            "G@num_cpus:4",
            "I@site:url:a:b",
            "I@users:name:ada",
            "J|@site|url|a:.",
            "S@192.0.2.0/24",
            "S@2001:db8::7",
            "R@etcd",
            "(cp* or w*) not R@master",
            "x and y or w7",
        ] {
            assert!(matches(text), "{text}");
            assert!(!matches(&format!("not ( {text} )")), "{text}");
        }
        for text in ["w", "E@7", "G@os:Ubuntu", "G@none:*", "S@10.0.0.0/8", "R@worker", "x and ( y or w7 )"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn a_malformed_target_is_refused() {
        for text in [
            "",
            "a b",
            "a and",
            "( a",
            "a )",
            "X@a",
            "G@os",
            "E@(",
            "S@nowhere",
            "R@wroker",
            &"(".repeat(9999),
        ] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
