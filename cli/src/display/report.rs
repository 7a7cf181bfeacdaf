//! One node's state results.

use console::style;
use saltern_model::{Outcome, Report, StateResult, report::UNUSED_ARGUMENTS};
use serde_json::Value;

use crate::output::say;

/// Prints what changed or failed, and a summary. States that were as they should be are only counted.
/// With `has_failed_apart`, a step for the node has failed outside any state.
pub fn show(node: &str, report: &Report, has_failed_apart: bool) {
    let summary = if has_failed_apart { "failed, as shown above".into() } else { summary(report) };
    say(format_args!("{}: {summary}", style(node).bold()));
    for result in &report.results {
        if result.outcome != Outcome::Blocked
            && (result.outcome != Outcome::Done || !result.changes.is_empty())
        {
            show_result(result);
        }
    }
}

pub fn summary(report: &Report) -> String {
    let count = |outcome| report.results.iter().filter(|result| result.outcome == outcome).count();
    let changed = report.changed().filter(|result| result.outcome == Outcome::Done).count();
    let parts = [
        (changed, "changed"),
        (count(Outcome::Pending), "to change"),
        (count(Outcome::Failed), "failed"),
        (count(Outcome::NotYet), "still waiting"),
        (count(Outcome::Blocked), "not run because of that"),
    ];
    let parts: Vec<_> = parts.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}")).collect();
    let detail = if parts.is_empty() { "nothing to change".to_owned() } else { parts.join(", ") };
    format!("{} states, {detail}", report.results.len())
}

fn show_result(result: &StateResult) {
    let verdict = match result.outcome {
        Outcome::Done => style("changed").green(),
        Outcome::Pending => style("to change").yellow(),
        Outcome::NotYet => style("waiting").red(),
        Outcome::Failed | Outcome::Blocked => style("failed").red(),
    };
    let name = if result.id.contains(&result.name) { String::new() } else { format!(" ({})", result.name) };
    say(format_args!("  {verdict} {}{}", result.id, style(name).dim()));
    if result.outcome.is_failure() || result.changes.is_empty() || result.comment.contains(UNUSED_ARGUMENTS) {
        result.comment.lines().for_each(|line| say(format_args!("      {line}")));
    }
    for (what, change) in &result.changes {
        show_change(what, change);
    }
}

fn show_change(what: &str, change: &Value) {
    match change {
        Value::String(text) if text.trim_end().contains('\n') => {
            say(format_args!("      {what}:"));
            for line in text.lines() {
                let line = match line.chars().next() {
                    Some('+') => style(line).green(),
                    Some('-') => style(line).red(),
                    _ => style(line),
                };
                say(format_args!("        {line}"));
            }
        }
        Value::String(text) if text.is_empty() => {}
        Value::String(text) => say(format_args!("      {what}: {}", text.trim_end())),
        other => say(format_args!("      {what}: {other}")),
    }
}
