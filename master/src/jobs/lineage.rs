//! Whether a folder would undo work that it has not seen. No I/O.
//!
//! Its base is the latest revision that it has held, or whose commit it descends from. A file that has
//! changed in the cluster since then must be the same in the folder.

use std::{
    collections::BTreeSet,
    time::{Duration, UNIX_EPOCH},
};

use saltern_api::{Contents, Lineage, Revision, Source};

use crate::error::{Result, refuse};

pub struct Asked<'a> {
    pub user: &'a str,
    pub lineage: &'a Lineage,
    /// The files in which the folder differs from the cluster.
    pub changes: &'a BTreeSet<String>,
}

impl Asked<'_> {
    /// `current` is the config in force with the trees on the master's disk.
    pub fn check(
        &self,
        history: &[Revision],
        in_force: &Revision,
        current: &Contents,
        load: impl Fn(&Revision) -> Contents,
    ) -> Result<()> {
        let digest = current.digest();
        let is_edited = in_force.trees.is_some() && {
            Contents { text: current.text.clone(), ..load(in_force) }.digest() != digest
        };
        // `saltern init` takes edits that are in no revision.
        if self.lineage.contents.contains(&digest) && history.iter().all(|it| it.contents != Some(digest)) {
            return Ok(());
        }
        let kept = || history.iter().filter(|revision| !revision.is_withdrawn);
        let base =
            kept().fold(None, |base, it| if self.has_seen(it, base, history) { Some(it) } else { base });
        let is_new = self.lineage.contents.is_empty();
        let undone: BTreeSet<_> = match base {
            Some(base) => load(base).differences(current).intersection(self.changes).cloned().collect(),
            // The first folder takes over from the master's own files, which stay in the history.
            None if is_new && kept().all(|revision| revision.source != Source::Folder) => return Ok(()),
            // A shallow clone knows no more than who it is.
            None if self.lineage.is_shallow
                && !is_edited
                && kept().rfind(|it| is_work(it)).is_some_and(|it| it.user == self.user) =>
            {
                return Ok(());
            }
            None => self.changes.clone(),
        };
        if undone.is_empty() {
            return Ok(());
        }
        let since = kept().filter(|it| is_work(it) && base.is_none_or(|base| it.number > base.number));
        let mut lines: Vec<_> = since.rev().take(5).map(line).collect();
        lines.reverse();
        lines.extend(is_edited.then(|| "the trees on the master were edited in place".into()));
        refuse!(
            "the cluster has changes that this folder has not seen:\n  {}\nThis would undo them in {}. Take them in \
             first, by `git pull` or from what `saltern init OTHER-DIR` writes. If the folder is right as it is, add \
             --overwrite {}",
            lines.join("\n  "),
            describe(&undone),
            in_force.number
        )
    }

    /// `base` is the latest before it that the folder has seen.
    fn has_seen(&self, revision: &Revision, base: Option<&Revision>, history: &[Revision]) -> bool {
        let Lineage { contents, commits, .. } = self.lineage;
        let is_own = revision.user == self.user;
        if revision.contents.is_some() && revision.contents.as_ref() == contents.first() {
            return true;
        }
        if let Source::Revision(number) = revision.source {
            return is_own && base.is_some_and(|base| number <= base.number);
        }
        // The folder may have seen those files, but not that someone went back to them.
        let mut earlier = history.iter().filter(|it| it.number < revision.number && !it.is_withdrawn);
        let is_return = earlier.any(|it| it.contents == revision.contents);
        revision.contents.is_some_and(|digest| contents.contains(&digest) && (is_own || !is_return))
            || revision.commit.as_ref().is_some_and(|it| !it.is_modified && commits.contains(&it.id))
    }
}

fn is_work(revision: &Revision) -> bool {
    !matches!(revision.source, Source::Upgrade | Source::Restore)
}

fn line(Revision { number, user, source, commit, adopted_at, .. }: &Revision) -> String {
    let at = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(adopted_at.unsigned_abs()));
    let by = if user.is_empty() { String::new() } else { format!(" by {user}") };
    let commit = commit.as_ref().map(|commit| format!(", commit {commit}")).unwrap_or_default();
    format!("revision {number}, applied{by} at {at} from {source}{commit}")
}

/// For a note.
pub fn describe(changes: &BTreeSet<String>) -> String {
    const SHOWN: usize = 20;
    let listed: Vec<_> = changes.iter().take(SHOWN).map(String::as_str).collect();
    match changes.len() {
        0 => "no file".into(),
        1..=SHOWN => listed.join(", "),
        count => format!("{}, and {} more", listed.join(", "), count - SHOWN),
    }
}

#[cfg(test)]
mod tests {
    use saltern_api::Commit;
    use saltern_model::plan::Body;

    use super::*;

    /// One letter for the config, and one for a state.
    fn files(both: &str) -> Contents {
        let states = [("a.sls".into(), Body(both[1..].into()))].into();
        Contents { text: both[..1].into(), states, ..Contents::default() }
    }

    /// Each revision is "USER FILES HOW". `seen` has the files that the folder has held, and its commits.
    fn apply(history: &[&str], on_disk: Option<&str>, seen: &[&str], folder: &str) -> Result<()> {
        let revision = |(text, number): (&&str, u64)| {
            let [user, both, how] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("{text}") };
            Revision {
                number,
                user: user.into(),
                text: both.into(),
                source: match how {
                    "master" => Source::Master,
                    "back" => Source::Revision(1),
                    "back-to-2" => Source::Revision(2),
                    _ => Source::Folder,
                },
                commit: Some(Commit { id: format!("#{both}"), is_modified: how != "clean" }),
                is_withdrawn: how == "withdrawn",
                trees: Some(Default::default()),
                contents: Some(files(both).digest()),
                ..Revision::default()
            }
        };
        let history: Vec<_> = history.iter().zip(1..).map(revision).collect();
        let in_force = history.iter().rfind(|it| !it.is_withdrawn).unwrap();
        let (commits, held): (Vec<&str>, Vec<&str>) = seen.iter().partition(|it| it.starts_with('#'));
        let lineage = Lineage {
            contents: held.into_iter().rev().map(|it| files(it).digest()).collect(),
            commits: commits.into_iter().map(Into::into).collect(),
            is_shallow: seen == ["#shallow"],
            overwrite: None,
        };
        let current = files(on_disk.unwrap_or(&in_force.text));
        let changes = files(folder).differences(&current);
        Asked { user: "ada", lineage: &lineage, changes: &changes }.check(
            &history,
            in_force,
            &current,
            |it| files(&it.text),
        )
    }

    #[test]
    fn a_folder_that_has_seen_everything_is_applied() {
        apply(&["root aa master"], None, &[], "bb").unwrap();
        apply(&["ada aa dirty", "ada ab dirty"], None, &["aa", "ab"], "cc").unwrap();
        apply(&["ada aa clean", "bob ab clean"], None, &["#aa", "#ab"], "cc").unwrap();
        apply(&["ada aa dirty", "bob ab dirty"], None, &["aa"], "cb").expect("it has the change already");
        apply(&["ada aa dirty", "ada ab withdrawn"], None, &["aa", "ab"], "ac").unwrap();
        apply(&["ada aa dirty", "ada ab dirty", "ada aa back"], None, &["aa", "ab"], "ac").unwrap();
        apply(&["ada aa dirty", "ada ab dirty", "ada aa back"], None, &["aa"], "ac").expect("init took it");
        apply(&["bob aa dirty", "bob ab dirty", "bob aa back"], None, &["aa"], "ac").expect("likewise");
        apply(&["bob aa dirty"], Some("ab"), &["ab"], "ac").expect("init took the edit");
        apply(&["ada aa clean"], None, &["#shallow"], "bb").expect("a shallow clone follows its own user");
    }

    #[test]
    fn what_it_has_not_seen_is_named_and_not_undone() {
        let said = apply(&["ada aa dirty", "bob ab clean"], None, &["aa"], "ca").unwrap_err().to_string();
        assert!(said.contains("revision 2, applied by bob") && said.contains("commit #ab"), "{said}");
        assert!(
            said.contains("in states/a.sls.")
                && said.ends_with("--overwrite 2")
                && !said.contains("revision 1")
        );
        apply(&["ada aa clean", "ada ab clean"], None, &["#aa"], "aa").expect_err("a stale run of CI");
        apply(&["ada aa dirty", "ada ab dirty", "bob aa back"], None, &["aa", "ab"], "cb").unwrap_err();
        apply(&["bob aa dirty"], None, &["#shallow"], "ab").unwrap_err();
        apply(&["ada aa clean"], None, &[], "bb").expect_err("another cluster's folder");
        apply(&["ada aa dirty", "ada ab dirty", "bob aa dirty"], None, &["aa", "ab"], "cb")
            .expect_err("a revert");
        apply(&["bob ab master"], None, &["aa"], "ca")
            .expect_err("an edit after init, with no earlier trees");
        let gone_back = ["ada aa dirty", "bob ab dirty", "bob ac dirty", "ada ab back-to-2"];
        apply(&gone_back, None, &["aa"], "ca").expect_err("to what the folder never held");
        apply(&["ada aa clean", "bob ab dirty"], None, &["#aa", "#ab"], "ac")
            .expect_err("not that commit's files");
        let said = apply(&["ada aa dirty"], Some("ab"), &["aa"], "ca").unwrap_err().to_string();
        assert!(said.contains("edited in place"), "{said}");
    }
}
