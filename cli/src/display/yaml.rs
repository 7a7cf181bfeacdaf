//! Data as YAML that reads back as the same data.

use serde_json::Value;

pub fn document(value: &Value) -> String {
    inline(value).unwrap_or_else(|| block(value).join("\n"))
}

/// A value on one line, if it is a scalar, empty, or a short list of scalars.
fn inline(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(scalar(text)),
        Value::Object(map) if !map.is_empty() => None,
        Value::Array(items) => {
            let items = items.iter().map(|item| inline(item).filter(|_| !item.is_array()));
            let line = format!("[{}]", items.collect::<Option<Vec<_>>>()?.join(", "));
            (line.len() <= 80).then_some(line)
        }
        _ => Some(value.to_string()),
    }
}

fn block(value: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for (key, value) in value.as_object().into_iter().flatten() {
        match inline(value) {
            Some(text) => lines.push(format!("{}: {text}", scalar(key))),
            None => {
                lines.push(format!("{}:", scalar(key)));
                lines.extend(block(value).iter().map(|line| format!("  {line}")));
            }
        }
    }
    for item in value.as_array().into_iter().flatten() {
        let item = inline(item).map_or_else(|| block(item), |text| vec![text]);
        lines.extend(
            item.iter().enumerate().map(|(n, line)| format!("{} {line}", if n == 0 { '-' } else { ' ' })),
        );
    }
    lines
}

/// Bare only where no version of YAML would take it for anything but text.
fn scalar(text: &str) -> String {
    let is_simple = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c));
    let is_keyword =
        ["true", "false", "yes", "no", "on", "off", "y", "n", "null"].contains(&&*text.to_lowercase());
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/') && !is_keyword;
    let is_dotted = text.starts_with(|c: char| c.is_ascii_digit()) && text.matches('.').count() > 1;
    if is_simple && (is_word || is_dotted) { text.into() } else { Value::from(text).to_string() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn text_that_looks_like_something_else_is_quoted() {
        let value =
            json!({"a": ["007", "no", "10.0.0.0/8", "::/0", ""], "b": [{"c": 1, "d": {}}], "on": null});
        assert_eq!(
            super::document(&value),
            "a: [\"007\", \"no\", 10.0.0.0/8, \"::/0\", \"\"]\nb:\n  - c: 1\n    d: {}\n\"on\": null"
        );
    }
}
