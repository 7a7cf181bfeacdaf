//! What an apply changed in an object.

use saltern_model::{MASK, Redactor};
use serde_json::Value;

/// Lists the fields that differ, leaving out those that the API server keeps for itself.
pub fn compare(path: &str, before: &Value, after: &Value, secret: bool, lines: &mut Vec<String>) {
    const ITS_OWN: [&str; 5] = [
        ".status",
        ".metadata.managedFields",
        ".metadata.resourceVersion",
        ".metadata.generation",
        ".metadata.annotations.deployment.kubernetes.io/revision",
    ];
    if before == after || ITS_OWN.contains(&path) {
        return;
    }
    match (before, after) {
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                compare(&format!("{path}.{key}"), &before[key], &after[key], secret, lines);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare(&format!("{path}[{index}]"), old, new, secret, lines);
            }
        }
        _ if secret => lines.push(format!(" {path} changes")),
        _ => lines.extend([format!("-{path}: {before}"), format!("+{path}: {after}")]),
    }
}

/// Where a field gets a secret, what it had was one too, though the plan no longer says so.
pub fn mask_former_secrets(diff: &mut String, redactor: &Redactor) {
    let mut lines: Vec<_> = diff.lines().map(str::to_owned).collect();
    for index in 1..lines.len() {
        if lines[index].starts_with('+')
            && redactor.finds(&lines[index])
            && let Some((field, _)) = lines[index - 1].split_once(": ").filter(|it| it.0.starts_with('-'))
        {
            lines[index - 1] = format!("{field}: {MASK}");
        }
    }
    *diff = lines.join("\n");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_difference_names_the_field_and_never_a_secrets_value() {
        let object =
            |version, value| json!({"metadata": {"resourceVersion": version}, "data": {"key": value}});
        let differences = |secret| {
            let mut lines = Vec::new();
            compare("", &object("1", "old"), &object("2", "new"), secret, &mut lines);
            lines
        };
        assert_eq!(differences(false), ["-.data.key: \"old\"", "+.data.key: \"new\""]);
        assert_eq!(differences(true), [" .data.key changes"]);
    }

    #[test]
    fn a_secret_that_is_replaced_is_not_shown() {
        let mut diff = "-.a: 1
+.a: 2
-.b: former
+.b: present"
            .to_owned();
        mask_former_secrets(&mut diff, &Redactor::new(&[saltern_model::Secret::new("present")]));
        assert_eq!(
            diff,
            format!(
                "-.a: 1
+.a: 2
-.b: {MASK}
+.b: present"
            )
        );
    }
}
