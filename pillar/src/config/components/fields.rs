//! Holds a program's configuration to the table of its fields.

use saltern_model::{Version, closest};
use serde_json::Value;

use super::tables::{Shape, Table};
use crate::config::field::Field;

pub struct Checker {
    table: &'static Table,
    /// `None`: any version that has the field will do.
    version: Option<Version>,
    rows: Vec<Row>,
}

struct Row {
    path: Vec<&'static str>,
    shape: Shape,
}

impl Checker {
    pub fn new(table: &'static Table, version: Option<Version>) -> Self {
        let mut rows = Vec::new();
        for (under, groups) in table.sections {
            for (shape, paths) in *groups {
                for path in paths.split_whitespace() {
                    let path =
                        under.split('>').chain(path.split('>')).filter(|key| !key.is_empty()).collect();
                    rows.push(Row { path, shape: *shape });
                }
            }
        }
        Self { table, version, rows }
    }

    pub fn check(&self, config: &Field) {
        self.walk(config, "", &self.rows.iter().collect::<Vec<_>>(), 0);
    }

    /// `rows` are those whose first `depth` keys lead to this field. A null only removes a default.
    fn walk(&self, field: &Field, key: &str, rows: &[&Row], depth: usize) {
        let Some(first) = rows.first().filter(|_| !field.is_absent()) else { return };
        match first.path.get(depth) {
            None => self.check_value(field, key, first.shape),
            Some(&"[]") if field.is_list() => {
                field.items().iter().for_each(|item| self.walk(item, key, rows, depth + 1));
            }
            Some(&"[]") => self.mismatch(field, "a list", "put the value in brackets, as in [a, b]"),
            Some(_) if !field.is_map() => {
                self.mismatch(field, "a mapping", "write `name: value` lines below it")
            }
            Some(_) => {
                for (key, child) in field.entries().into_iter().filter(|(_, child)| !child.is_absent()) {
                    self.enter(&child, key, rows, depth);
                }
            }
        }
    }

    fn enter(&self, field: &Field, key: &str, rows: &[&Row], depth: usize) {
        let below = |wanted: &str| -> Vec<&Row> {
            let is_it =
                |name: &&str| *name == wanted || self.table.ignores_case && name.eq_ignore_ascii_case(wanted);
            rows.iter().copied().filter(|row| row.path.get(depth).is_some_and(is_it)).collect()
        };
        let named = below(key);
        let Some(row) = named.first() else {
            return match below("*") {
                any if any.is_empty() => self.unknown(field, key, rows, depth),
                any => self.walk(field, key, &any, depth + 1),
            };
        };
        let path = format!(">{}", row.path[..=depth].join(">"));
        let is_listed =
            |names: &str| names.split_whitespace().any(|name| path.ends_with(&format!(">{name}")));
        let series = self.version.map(Version::series);
        let program = self.program();
        for ((major, minor), _) in self.table.added.iter().filter(|(_, names)| is_listed(names)) {
            if series.is_some_and(|series| series < (*major, *minor)) {
                let remedy = format!("it comes with {major}.{minor}: remove it until you have upgraded");
                return field.fail(format!("{program} has no such setting"), remedy);
            }
        }
        for ((major, minor), _, instead) in self.table.removed.iter().filter(|(_, names, _)| is_listed(names))
        {
            if series.is_some_and(|series| series >= (*major, *minor)) {
                return field
                    .fail(format!("{program} has no such setting: it went in {major}.{minor}"), *instead);
            }
        }
        self.walk(field, key, &named, depth + 1);
    }

    fn unknown(&self, field: &Field, key: &str, rows: &[&Row], depth: usize) {
        let siblings = rows.iter().filter_map(|row| row.path.get(depth).copied());
        let last = key.rsplit('.').next().unwrap_or(key);
        let elsewhere = self.rows.iter().find_map(|row| {
            let place = row.path.iter().position(|name| *name == last).filter(|place| *place > 0)?;
            Some(format!("{last} belongs in the section {}", row.path[..place].join(" > ")))
        });
        let meant = closest(key, siblings).map(|meant| format!("did you mean {meant}?"));
        let program = self.program();
        match meant.or(elsewhere) {
            Some(remedy) => field.fail(format!("{program} has no such setting"), remedy),
            None if self.version.is_some_and(|version| version >= self.table.unread_from) => field.note(
                format!("saltern does not know this setting, and {program} ignores it unless it is new"),
                "check its name",
            ),
            None => {
                field.fail(format!("{program} has no such setting"), format!("see {}", self.table.reference))
            }
        }
    }

    fn check_value(&self, field: &Field, key: &str, shape: Shape) {
        let value = field.value(key);
        let unquote = |example| format!("write {example}, without quotes");
        let (fits, what, remedy) = match shape {
            Shape::Any => return,
            Shape::Switch => (value.is_boolean(), "a switch", unquote("true or false")),
            Shape::Whole => {
                (value.as_f64().is_some_and(|it| it.fract() == 0.0), "a whole number", unquote("only digits"))
            }
            Shape::Number => (value.is_number(), "a number", unquote("one such as 0.5")),
            Shape::Text => (value.is_string(), "text", "write one value, in quotes".into()),
            Shape::Quantity => {
                (value.is_string() || value.is_number(), "a quantity", "write one such as 500Mi".into())
            }
            Shape::Duration => (
                is_duration(&value),
                "a duration",
                "write one such as 0s, 90s or 1h30m: h is the longest unit".into(),
            ),
        };
        if !fits {
            self.mismatch(field, what, &remedy);
        }
    }

    /// The value is left out, as it may be a secret.
    fn mismatch(&self, field: &Field, what: &str, remedy: &str) {
        field.fail(format!("{} takes {what} here", self.table.program), remedy);
    }

    fn program(&self) -> String {
        let program = self.table.program;
        self.version.map_or_else(
            || program.to_owned(),
            |Version(major, minor, _)| format!("{program} {major}.{minor}"),
        )
    }
}

/// As Go reads one.
fn is_duration(value: &Value) -> bool {
    let Some(text) = value.as_str().map(|text| text.strip_prefix(['-', '+']).unwrap_or(text)) else {
        return false;
    };
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut numbers = text.split(|c| !is_numeric(c)).filter(|part| !part.is_empty());
    let mut units = text.split(is_numeric).filter(|part| !part.is_empty());
    text == "0"
        || text.starts_with(is_numeric)
            && !text.ends_with(is_numeric)
            && numbers.all(|number| number.parse::<f64>().is_ok())
            && units.all(|unit| matches!(unit, "ns" | "us" | "µs" | "μs" | "ms" | "s" | "m" | "h"))
}
