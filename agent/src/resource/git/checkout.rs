//! `git.latest` and `git.cloned`.

use std::{fs, process::Command};

use saltern_model::{Changes, action::tools::Checkout};
use serde_json::json;

use crate::{
    error::{Failure, Result},
    host::{Host, WriteAccess},
    process::capture_unless,
    resource::{Resource, RunContext, change, cmd, file::absolute, word::word},
};

pub struct WorkTree<'a> {
    pub checkout: Checkout,
    /// False for `git.cloned`, which leaves a clone at the commit that it has.
    pub follows: bool,
    pub shared: &'a RunContext,
}

/// What `rev` is at the remote.
struct Wanted {
    commit: String,
    branch: Option<String>,
}

impl WorkTree<'_> {
    fn command(&self) -> Result<Command> {
        let mut command = cmd::tool_as(self.checkout.user.as_ref(), "git", &self.shared.tools)?;
        command.env("GIT_TERMINAL_PROMPT", "0");
        if let Some(identity) = &self.checkout.identity {
            command.env("IDENTITY", identity).env("GIT_SSH_COMMAND", r#"ssh -oBatchMode=yes -i "$IDENTITY""#);
        }
        Ok(command)
    }

    fn run(&self, command: &mut Command) -> Result<String> {
        let output = capture_unless(command, None, None, &self.shared.cancellation)?;
        self.shared.cancellation.check()?;
        match output.code {
            0 => Ok(output.stdout),
            _ => Err(Failure::Failed(format!("git failed with {}", output.complaint()))),
        }
    }

    fn git<'b>(&self, arguments: impl IntoIterator<Item = &'b str>) -> Result<String> {
        self.run(
            self.command()?.arg("--no-optional-locks").arg("-C").arg(&self.checkout.target).args(arguments),
        )
    }

    fn is_cloned(&self) -> Result<bool> {
        let target = absolute(&self.checkout.target)?;
        let is_cloned = target.join(".git").exists();
        if !is_cloned && fs::read_dir(target).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Failure::Failed(format!(
                "{} holds files and is no clone: move them away",
                target.display()
            )));
        }
        Ok(is_cloned)
    }

    fn wanted(&self) -> Result<Wanted> {
        let Checkout { name, rev, branch, .. } = &self.checkout;
        let rev = word("rev", if self.follows { rev } else { branch }.as_deref().unwrap_or("HEAD"))?;
        let query = ["ls-remote", "--symref", "--", name, rev, &format!("{rev}^{{}}")];
        let listing = self.run(self.command()?.args(query))?;
        let find =
            |name: &str| listing.lines().rev().find_map(|line| line.strip_suffix(name)?.strip_suffix('\t'));
        let head =
            listing.lines().find_map(|line| line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
        let is_commit = rev.len() >= 7 && rev.chars().all(|digit| digit.is_ascii_hexdigit());
        let tag = || find(&format!("refs/tags/{rev}^{{}}")).or(find(&format!("refs/tags/{rev}")));
        let (commit, followed) = match find(&format!("refs/heads/{rev}")) {
            Some(commit) => (Some(commit), Some(rev)),
            None if rev == "HEAD" => (find("HEAD"), head),
            None => (tag().or(is_commit.then_some(rev)), None),
        };
        let commit =
            commit.ok_or_else(|| Failure::Failed(format!("the remote has no branch or tag {rev}")))?;
        let branch = branch.as_deref().or(followed).map(|it| word("branch", it)).transpose()?;
        Ok(Wanted { commit: commit.into(), branch: branch.map(String::from) })
    }

    fn has_other_remote(&self) -> bool {
        self.git(["remote", "get-url", &self.checkout.remote]).ok().as_ref() != Some(&self.checkout.name)
    }

    fn update(&self, Wanted { commit, branch }: &Wanted, is_new: bool) -> Result<()> {
        let Checkout { name, remote, depth, submodules, force_checkout, force_fetch, force_reset, .. } =
            &self.checkout;
        if self.has_other_remote() {
            self.git(["remote", "set-url", remote, name])
                .or_else(|_| self.git(["remote", "add", remote, name]))?;
        }
        let depth = depth.filter(|_| is_new).map(|depth| format!("--depth={depth}"));
        let options = force_fetch.then_some("--force").into_iter().chain(depth.as_deref());
        self.git(["fetch", "--tags"].into_iter().chain(options).chain([&**remote]))?;
        // The commits that would be left behind, unless the remote has them.
        let local = branch.as_ref().map(|branch| format!("refs/heads/{branch}"));
        let lost = ["rev-list", "-1", "--ignore-missing", "HEAD"]
            .into_iter()
            .chain(local.as_deref())
            .chain(["--not", commit, "--remotes", "--tags"]);
        if !is_new && !force_reset && !self.git(lost)?.is_empty() {
            return Err(Failure::Failed(
                "the clone has commits that the remote lacks: add force_reset: True to drop them".into(),
            ));
        }
        let place = branch.as_deref().map_or(vec!["--detach"], |branch| vec!["-B", branch]);
        let force = (*force_checkout || *force_reset).then_some("--force");
        self.git(["checkout"].into_iter().chain(force).chain(place).chain([&**commit]))?;
        if let Some(branch) = branch {
            // Only a branch that the remote has too can follow it.
            self.git(["branch", &format!("--set-upstream-to={remote}/{branch}")]).ok();
        }
        if *submodules {
            self.git(["submodule", "update", "--init", "--recursive"])?;
        }
        Ok(())
    }
}

impl Resource for WorkTree<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        word("remote", &self.checkout.remote)?;
        word("name", &self.checkout.name)?;
        if !self.follows && self.checkout.rev.is_some() {
            return Err(Failure::Failed("git.cloned takes no rev: give branch, or use git.latest".into()));
        }
        // A clone that was cut short has no commit yet.
        let Some(Ok(has)) = self.is_cloned()?.then(|| self.git(["rev-parse", "--verify", "HEAD"])) else {
            return Ok(change("new", self.checkout.target.display().to_string()));
        };
        let on = self.git(["branch", "--show-current"])?;
        if !self.follows && self.checkout.branch.as_deref().is_none_or(|branch| branch == on) {
            return Ok(Changes::new());
        }
        let Wanted { commit, branch } = self.wanted()?;
        let is_dirty =
            || self.git(["status", "--porcelain", "--untracked-files=no"]).map(|it| !it.is_empty());
        let is_right = has.starts_with(&commit)
            && branch.is_none_or(|branch| branch == on)
            && !self.has_other_remote()
            && !(self.checkout.force_reset && is_dirty()?);
        Ok(if is_right { Changes::new() } else { change("revision", json!({"old": has, "new": commit})) })
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        let wanted = self.wanted()?;
        if !self.is_cloned()? {
            self.run(self.command()?.args(["init", "--quiet"]).arg(&self.checkout.target))?;
        }
        self.update(&wanted, found.contains_key("new")).map(|()| found)
    }
}
