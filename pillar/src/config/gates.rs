//! The `gates` section: the operator's own checks, which must pass before a node is disrupted.

use std::{ops::RangeInclusive, time::Duration};

use saltern_states::Target;

use super::{field::Field, syntax};

const TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(7 * 86_400);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, PartialEq)]
pub struct Gate {
    pub name: String,
    /// A shell command. The gate is open when it exits with 0.
    pub run: String,
    /// How long it is retried.
    pub timeout: Duration,
    /// `where`
    pub place: GatePlace,
    /// A valid target: the nodes whose disruption it guards. `None` guards all.
    pub nodes: Option<String>,
}

/// Where a gate's command runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum GatePlace {
    #[default]
    Master,
    Node,
}

impl GatePlace {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Master => "master",
            Self::Node => "node",
        }
    }
}

/// In the order of the file.
pub fn read(field: &Field) -> Vec<Gate> {
    field.entries().into_iter().map(|(name, field)| gate(name, &field)).collect()
}

fn gate(name: &str, field: &Field) -> Gate {
    let before = field.failures();
    let [run, timeout, place, nodes] = field.section(["run", "timeout", "where", "nodes"]);
    let command = run.text().unwrap_or_default();
    if command.trim().is_empty() && field.failures() == before {
        run.fail("the gate has no command", "add one, and put it in quotes if it begins with ! or [");
    } else if command.contains('\0') {
        run.fail("a command cannot hold a NUL character", "remove it");
    }
    if !syntax::is_word(name, "-_.") {
        field.fail(
            "this is not a gate's name",
            "use at most 63 letters, digits, hyphens, underscores and dots",
        );
    }
    Gate {
        name: name.into(),
        run: command.into(),
        timeout: timeout.parse(|text| syntax::duration(text, TIMEOUTS)).unwrap_or(DEFAULT_TIMEOUT),
        place: match place.choice(&["master", "node"]) {
            Some("node") => GatePlace::Node,
            _ => GatePlace::Master,
        },
        nodes: target(&nodes),
    }
}

/// A list stands for any of its targets.
fn target(field: &Field) -> Option<String> {
    let items = field.items();
    let texts: Vec<_> = items.iter().filter_map(Field::text).map(str::trim).collect();
    let text = texts.join(" or ");
    if field.is_absent() || texts.len() < items.len() {
        return None;
    }
    if let Err(error) = text.parse::<Target>() {
        field.fail(error.0, "write one such as \"w*\" or R@worker, or leave it out to guard every node");
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse;

    #[test]
    fn gates_keep_the_files_order_and_get_their_defaults() {
        let text =
            "gates:\n  z: {run: 'true'}\n  a: {run: '! false', where: Node, timeout: 1h, nodes: [w1, 'db*']}";
        let gates = parse("c.yaml", text).unwrap().config.gates;
        let read: Vec<_> = gates
            .iter()
            .map(|gate| (&*gate.name, &*gate.run, gate.timeout.as_secs(), gate.place, gate.nodes.as_deref()))
            .collect();
        assert_eq!(
            read,
            [
                ("z", "true", 600, GatePlace::Master, None),
                ("a", "! false", 3600, GatePlace::Node, Some("w1 or db*"))
            ]
        );
    }
}
