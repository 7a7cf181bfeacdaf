//! Keeps a secret secret through the filters and methods from whose result it could be told.

use minijinja::{State, Value};

use super::{args::Result, scope::Scope};

const TRANSFORMS: &[&str] = &[
    "capitalize",
    "casefold",
    "e",
    "escape",
    "lower",
    "regex_escape",
    "regex_replace",
    "replace",
    "reverse",
    "title",
    "upper",
    "wordwrap",
];

/// A secret is known as it looks inside one pair of quotes, but not inside two.
const QUOTES: &[&str] = &[
    "json",
    "pprint",
    "python",
    "quote",
    "systemd_quote",
    "tojson",
    "yaml",
    "yaml_dquote",
    "yaml_encode",
    "yaml_squote",
];

/// Shorter than this, what is left of a secret tells little, and masking it would garble other text.
const TELLING: usize = 4;

/// Passes on what the filter or method `name` made of `given`.
pub fn follow(state: &State, name: &str, given: &Value, made: Value) -> Result<Value> {
    let quotes = QUOTES.contains(&name) && given.as_str().is_some();
    if let Some(text) = made.as_str().filter(|_| quotes || TRANSFORMS.contains(&name)) {
        let given = given.to_string();
        if !text.contains(&given) && text.len() >= TELLING.min(given.len()) {
            let secrets = &Scope::of(state)?.secrets;
            if !(quotes && secrets.redactor().finds(text)) {
                secrets.derive(&given, text);
            }
        }
    }
    Ok(made)
}
