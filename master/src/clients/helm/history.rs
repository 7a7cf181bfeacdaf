//! What a release's revisions say of it. Pure.

use serde::Deserialize;

/// Oldest first. Empty: there is no such release.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct History(Vec<Revision>);

#[derive(Debug, Clone, Deserialize)]
pub struct Revision {
    pub revision: u64,
    pub status: String,
    /// Its name and version.
    pub chart: String,
    description: String,
}

impl History {
    /// `None` also for a release that was uninstalled with its history kept.
    pub fn last(&self) -> Option<&Revision> {
        self.0.last().filter(|it| it.status != "uninstalled")
    }

    /// The one that last worked.
    pub fn deployed(&self) -> Option<&Revision> {
        self.0.iter().rfind(|it| it.status == "deployed")
    }

    /// False while every try at installing it has failed.
    pub fn has_worked(&self) -> bool {
        self.last().is_some()
            && self.0.iter().any(|it| matches!(it.status.as_str(), "deployed" | "superseded"))
    }

    /// Whether helm is at work on it, or was killed while it was.
    pub fn is_pending(&self) -> bool {
        self.last().is_some_and(|it| it.status.starts_with("pending-"))
    }

    /// Whether what runs is a revision with this description, or a rollback to one.
    pub fn runs(&self, description: &str) -> bool {
        let origin = |later: &&Revision| {
            let number: u64 = later.description.strip_prefix("Rollback to ")?.parse().ok()?;
            self.0.iter().find(|it| it.revision == number && number < later.revision)
        };
        let running = self.last().filter(|it| it.status == "deployed");
        std::iter::successors(running, origin).any(|it| it.description == description)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(all: &[(&str, &str)]) -> History {
        let revision = |(revision, (status, description)): (u64, &(&str, &str))| Revision {
            revision,
            status: status.to_string(),
            chart: String::new(),
            description: description.to_string(),
        };
        History((1..).zip(all).map(revision).collect())
    }

    #[test]
    fn a_release_runs_what_it_was_rolled_back_to_and_not_what_failed() {
        let all =
            [("superseded", "a"), ("failed", "b"), ("deployed", "Rollback to 1"), ("pending-upgrade", "")];
        assert!(history(&all[..3]).runs("a") && !history(&all[..3]).runs("b"));
        let cut_short = history(&all);
        assert!(cut_short.is_pending() && !cut_short.runs("a"));
        assert_eq!(cut_short.deployed().unwrap().revision, 3);
        assert!(!history(&[("deployed", "a"), ("failed", "b")]).runs("a"));
        assert!(!history(&[("deployed", "Rollback to 1")]).runs("a"));
        assert!(history(&[("uninstalled", "a")]).last().is_none());
    }
}
