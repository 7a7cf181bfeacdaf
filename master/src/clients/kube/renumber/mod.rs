//! What a renumbering reads and changes through the API.

pub mod addresses;
pub mod aliases;
pub mod node;
pub mod obstacles;
pub mod ranges;
pub mod replicas;
pub mod services;
#[cfg(test)]
mod tests;

use serde_json::Value;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Those of a list's texts that are addresses, or ranges.
fn parsed<T: std::str::FromStr>(list: &Value) -> Vec<T> {
    items(list).filter_map(|item| text(item).parse().ok()).collect()
}

/// A copy of an object with only these of its keys.
fn only(object: &Value, keys: &[&str]) -> Value {
    let present = keys.iter().filter(|key| !object[**key].is_null());
    Value::Object(present.map(|key| ((*key).to_owned(), object[*key].clone())).collect())
}

/// `namespace/name`
fn full_name(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}
