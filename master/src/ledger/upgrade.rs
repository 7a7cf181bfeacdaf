//! Which bundle each part of each node comes from while an upgrade is under way.
//!
//! Every plan is rendered from this. So a highstate in mid-upgrade changes nothing, and a node
//! that joins gets of each part the version that all the others have reached.

use std::{collections::BTreeMap, path::PathBuf};

pub use saltern_model::job::Part;
use saltern_model::{
    Digest, NodeName, Roles,
    bundle::{BINARIES, ETCDUTL, Manifest},
};
use serde::{Deserialize, Serialize};

use crate::error::Result;

/// A bundle for each architecture.
pub type Set = BTreeMap<String, Digest>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// What the cluster ran before.
    pub former: Set,
    /// The cluster as it was then.
    pub backup: PathBuf,
    /// The parts that every node has taken.
    settled: BTreeMap<Part, Set>,
    /// The nodes that are ahead of that.
    moved: BTreeMap<Part, BTreeMap<NodeName, Digest>>,
}

/// What decides which bundles a node's plan is made from.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub name: &'a NodeName,
    pub arch: &'a str,
    pub roles: &'a Roles,
}

impl Progress {
    pub fn new(former: Set, backup: PathBuf) -> Self {
        Self { former, backup, ..Self::default() }
    }

    fn common(&self, part: Part) -> &Set {
        self.settled.get(&part).unwrap_or(&self.former)
    }

    pub fn source(&self, host: Host, part: Part) -> Option<Digest> {
        let own = self.moved.get(&part).and_then(|moved| moved.get(host.name));
        own.or(self.common(part).get(host.arch)).copied()
    }

    /// Every bundle that some node may run the part from.
    pub fn in_use(&self, part: Part) -> impl Iterator<Item = Digest> {
        let ahead = self.moved.get(&part).into_iter().flat_map(BTreeMap::values);
        self.common(part).values().chain(ahead).copied()
    }

    /// Every bundle that some node may run anything from.
    pub fn bundles(&self) -> impl Iterator<Item = Digest> {
        Part::ALL.into_iter().flat_map(|part| self.in_use(part))
    }

    pub fn is_done(&self, part: Part, target: &Set) -> bool {
        self.common(part) == target && !self.moved.contains_key(&part)
    }

    pub fn shift(&mut self, name: &NodeName, part: Part, to: Digest) {
        self.moved.entry(part).or_default().insert(name.clone(), to);
    }

    pub fn settle(&mut self, part: Part, target: &Set) {
        self.settled.insert(part, target.clone());
        self.moved.remove(&part);
    }

    /// The manifest that the node's plan is rendered from. `read` is given no bundle for an
    /// architecture that has none.
    pub fn manifest(
        &self,
        host: Host,
        read: impl Fn(Option<Digest>) -> Result<Manifest>,
    ) -> Result<Manifest> {
        let mut mixed = read(self.source(host, Part::Kubelet))?;
        for part in Part::ALL.into_iter().filter(|part| *part != Part::Kubelet && part.runs_with(host.roles))
        {
            let theirs = read(self.source(host, part))?;
            for (binary, project) in
                BINARIES.into_iter().chain([ETCDUTL]).filter(|(binary, _)| Part::of(binary) == part)
            {
                mixed.binaries.extend(theirs.binaries.get(binary).map(|blob| (binary.to_owned(), *blob)));
                mixed.versions.extend(theirs.versions.get(project).map(|at| (binary.to_owned(), at.clone())));
            }
        }
        // CoreDNS's Deployment names the image that every node has, and its pods may land on any.
        for set in [&self.former, self.common(Part::Kubelet)] {
            let Some(id) = set.get(host.arch) else { continue };
            if let Some(common) = read(Some(*id))?.images.remove("coredns")
                && let Some(other) = mixed.images.insert("coredns".into(), common)
            {
                mixed.images.insert(other.reference.clone(), other);
            }
        }
        if let Some(named) = mixed.images.get("coredns").map(|image| image.reference.clone()) {
            mixed.images.remove(&named);
        }
        Ok(mixed)
    }
}
