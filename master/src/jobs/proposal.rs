//! The trees that come with a proposed config, and what the two would change.

use std::collections::BTreeSet;

use saltern_api::{Contents, Files, Proposal, Trees};
use saltern_model::plan::Body;
use saltern_pillar::config;
use saltern_states::Tree;

use super::{lineage, services::Services};
use crate::{
    error::{Result, refuse},
    mirror,
    revisions::{HISTORY, Revision},
};

/// The config in force, with the trees that the proposal brings or else those on the disk.
pub fn trees(services: &Services, proposal: Option<&Proposal>) -> Result<Revision> {
    let Services { ledger, revisions, .. } = services;
    let brought = proposal.and_then(|proposal| proposal.trees.as_ref());
    let trees = match brought {
        None => revisions.trees_on_disk()?,
        Some(Trees::Folder(folder)) => [tree(&folder.states)?, tree(&folder.pillar)?],
        Some(Trees::OfRevision(number)) => {
            let trees = ledger.revision(*number)?.and_then(|revision| revision.trees);
            match trees.filter(|trees| ledger.read().meta.trees.contains(trees)) {
                Some(trees) => revisions.stored(trees)?,
                None => refuse!(
                    "the master keeps the trees of the last {HISTORY} revisions, and not those of {number}: apply a \
                     checkout of its commit, or only its config, from `saltern config show {number}`"
                ),
            }
        }
    };
    revisions.check_complete(&trees, brought.is_none())?;
    if brought.is_some() && revisions.has_standbys() {
        mirror::check_size(&trees)?;
    }
    revisions.with_trees(trees)
}

/// Every path stays inside the tree, and can be written there.
fn tree(files: &Files) -> Result<Tree> {
    for path in files.keys() {
        let is_unfit =
            |part: &str| ["", ".", "..", ".git"].contains(&part) || part.contains('\0') || part.len() > 255;
        if path.split('/').any(is_unfit)
            || path.match_indices('/').any(|(at, _)| files.contains_key(&path[..at]))
        {
            refuse!("{path:.200?} cannot be a file of a tree");
        }
    }
    Ok(files.iter().map(|(path, body)| (path.clone(), body.0.clone())).collect())
}

pub fn contents(text: &str, trees: &[Tree; 2]) -> Contents {
    let [states, pillar] = trees
        .each_ref()
        .map(|tree| tree.files().map(|(path, bytes)| (path.into(), Body(bytes.into()))).collect());
    Contents { text: text.into(), states, pillar }
}

/// What a highstate would roll out.
pub fn in_force(services: &Services) -> Result<Contents> {
    let trees = services.revisions.trees_on_disk()?;
    Ok(contents(&services.ledger.revision_in_force()?.text, &trees))
}

/// The files that it changes. A folder is refused if it would undo what it has not seen.
pub fn changes(
    services: &Services,
    user: &str,
    proposal: &Proposal,
    given: &Revision,
) -> Result<BTreeSet<String>> {
    let (current, proposed) = (in_force(services)?, contents(&proposal.text, given.trees()));
    let changes = proposed.differences(&current);
    let Some(folder) = proposal.folder() else { return Ok(changes) };
    let Services { ledger, revisions, bundles, .. } = services;
    let (history, in_force) = (ledger.history()?, ledger.revision_in_force()?);
    if in_force.number == 0 || folder.lineage.overwrite == Some(in_force.number) {
        return Ok(changes);
    }
    let (cluster, number) = (ledger.read().config.name.clone(), in_force.number);
    let parsed = config::parse(&proposal.file, &proposal.text).ok();
    if let Some(name) = parsed.map(|it| it.config.name).filter(|name| *name != cluster) {
        refuse!(
            "this folder is for the cluster {name}, and the command went to {cluster}: choose with --context. To \
             rename {cluster}, add --overwrite {number}"
        );
    }
    let load = |revision: &saltern_api::Revision| {
        let trees = revision.trees.and_then(|trees| revisions.stored(trees).ok()).unwrap_or_default();
        // The version that an upgrade has written in is nobody's work.
        let text = super::history::recall(ledger, bundles, revision.number).unwrap_or_default();
        contents(&text, &trees)
    };
    let asked = lineage::Asked { user, lineage: &folder.lineage, changes: &changes };
    asked.check(&history, &in_force, &current, load)?;
    Ok(changes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_would_leave_the_tree_or_clash_in_it_is_refused() {
        let of =
            |paths: &[&str]| tree(&paths.iter().map(|path| (path.to_string(), Body::default())).collect());
        assert_eq!(of(&["top.sls", "a/b", "a.b/..c"]).unwrap().files().count(), 3);
        for paths in [&["../x"][..], &["/etc/x"], &["a//b"], &["a/"], &[".git/config"], &["a", "a/b"], &[""]]
        {
            assert!(of(paths).is_err(), "{paths:?}");
        }
    }
}
