//! What came of running a plan.

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

/// In a result's comment, before the arguments that its function passed over.
pub const UNUSED_ARGUMENTS: &str = "it has no use for";

/// What changed or would change, as in Salt's `changes`. Empty means nothing.
pub type Changes = Map<String, Value>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// As it should be, whether or not that took changes.
    Done,
    /// In a preview: it would change.
    Pending,
    /// Something it needs is not there yet, and its deadline passed.
    NotYet,
    Failed,
    /// Not run, because a requisite failed or the job was cancelled.
    Blocked,
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Done | Self::Pending)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StateResult {
    /// See [`crate::State::key`].
    pub key: String,
    /// See [`crate::State::label`].
    pub id: String,
    pub name: String,
    pub sls: String,
    pub outcome: Outcome,
    pub changes: Changes,
    pub comment: String,
    /// The running unit that it restarted, or would.
    #[serde(default)]
    pub restart: Option<Restart>,
    pub duration_ms: f64,
    /// Its key, name, changes and comment may quote what a template read on the node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_private: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    pub unit: String,
    /// The unit belongs to the control plane, so one node at a time may restart it.
    pub gated: bool,
}

impl Restart {
    /// `None` for a unit of the operator's own.
    pub fn component(&self) -> Option<crate::Component> {
        crate::Component::of_unit(&self.unit)
    }
}

/// What a run says while it lasts. Secrets are masked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// An agent sends it to the master only once the state has run for a second.
    Started {
        id: String,
    },
    /// Sent again only when the reason changes.
    Waiting {
        id: String,
        reason: String,
    },
    Finished(StateResult),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// In the order in which they finished. Secrets are masked.
    pub results: Vec<StateResult>,
}

impl StateResult {
    pub fn of(
        state: &crate::State,
        outcome: Outcome,
        changes: Changes,
        comment: String,
        took: std::time::Duration,
    ) -> Self {
        let (key, id, name, sls) = (state.key(), state.label(), state.name.clone(), state.origin.sls.clone());
        Self {
            key,
            id,
            name,
            sls,
            outcome,
            changes,
            comment,
            restart: None,
            duration_ms: took.as_secs_f64() * 1000.0,
            is_private: state.origin.is_private,
        }
    }

    /// One line on a failure, for errors, logs and the node's status.
    pub fn summary(&self) -> String {
        match self.is_private {
            true => format!("{} failed: its result says why", self.id),
            false => format!("{}: {}", self.id, self.comment.trim_end()),
        }
    }
}

impl Report {
    /// Only the results that changed something, would, or failed.
    pub fn notable(&self) -> Self {
        let notable = self
            .results
            .iter()
            .filter(|result| result.outcome != Outcome::Done || !result.changes.is_empty());
        Self { results: notable.cloned().collect() }
    }

    /// A few notable results of each kind, cut short: enough to tell how a node stands, in one request.
    pub fn brief(&self) -> Self {
        const OF_EACH_KIND: usize = 20;
        let clip = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].replace(char::is_control, " ");
        let (mut kept, mut results) = (Vec::new(), Vec::new());
        for result in self.notable().results {
            let is_gated = result.restart.as_ref().is_some_and(|restart| restart.gated);
            let kind = (result.outcome, is_gated, result.changes.contains_key("certificate"));
            if kept.iter().filter(|other| **other == kind).count() < OF_EACH_KIND {
                kept.push(kind);
                let [key, id, name, sls, comment] =
                    [&result.key, &result.id, &result.name, &result.sls, &result.comment]
                        .map(|text| clip(text, 300));
                let changes = result.changes.keys().take(8).map(|key| (clip(key, 40), Value::Null)).collect();
                results.push(StateResult { key, id, name, sls, comment, changes, ..result });
            }
        }
        Self { results }
    }

    pub fn succeeded(&self) -> bool {
        !self.results.iter().any(|result| result.outcome.is_failure())
    }

    /// The results that changed something, or would.
    pub fn changed(&self) -> impl Iterator<Item = &StateResult> {
        self.results.iter().filter(|result| !result.changes.is_empty() || result.outcome == Outcome::Pending)
    }

    /// The failures that are causes: those that only follow from another are left out.
    pub fn failures(&self) -> impl Iterator<Item = &StateResult> {
        self.results.iter().filter(|result| matches!(result.outcome, Outcome::Failed | Outcome::NotYet))
    }

    pub fn restarts(&self) -> impl Iterator<Item = &Restart> {
        self.results.iter().filter_map(|result| result.restart.as_ref())
    }

    /// The results as Salt gives them for one minion.
    pub fn as_salt(&self) -> impl Serialize {
        Salt(&self.results)
    }
}

struct Salt<'a>(&'a [StateResult]);

#[derive(Serialize)]
struct SaltResult<'a> {
    name: &'a str,
    result: Option<bool>,
    changes: &'a Changes,
    comment: &'a str,
    duration: f64,
    __id__: &'a str,
    __sls__: &'a str,
    __run_num__: usize,
}

impl Serialize for Salt<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().enumerate().map(|(position, it)| {
            let fields = SaltResult {
                name: &it.name,
                result: (it.outcome != Outcome::Pending).then_some(it.outcome == Outcome::Done),
                changes: &it.changes,
                comment: &it.comment,
                duration: it.duration_ms,
                __id__: &it.id,
                __sls__: &it.sls,
                __run_num__: position,
            };
            (&it.key, fields)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brief_report_is_small_and_keeps_the_rare_results() {
        let result = |outcome| {
            let changes = Changes::from_iter([("diff".into(), "+".repeat(9999).into())]);
            let state = crate::State::implied("file", "managed", &"é".repeat(999));
            StateResult::of(&state, outcome, changes, "\0".repeat(9999), Default::default())
        };
        let mut results = vec![result(Outcome::Pending); 500];
        let restart = Some(Restart { unit: "etcd".into(), gated: true });
        results.extend([result(Outcome::Failed), StateResult { restart, ..result(Outcome::Pending) }]);
        let brief = Report { results }.brief();
        assert_eq!((brief.changed().count(), brief.failures().count(), brief.restarts().count()), (22, 1, 1));
        assert!(serde_json::json!(brief).to_string().len() < 40_000);
    }
}
