//! Which of the given bundles stands for each that the cluster in a backup ran.

use std::collections::BTreeMap;

use saltern_bundle::Bundle;
use saltern_model::{Digest, bundle::Manifest};

use crate::{
    archive::{About, releases},
    error::{Context, Result, refuse},
    ledger::Meta,
};

pub struct Chosen {
    pub(super) given: Vec<Bundle>,
    choice: Choice,
}

/// Of the given bundles, by position.
#[derive(Debug, PartialEq)]
struct Choice {
    /// The one that the cluster runs, or ran before an unfinished upgrade.
    current: usize,
    /// For each that such an upgrade names.
    in_upgrade: BTreeMap<Digest, usize>,
}

impl Chosen {
    pub(super) fn new(about: &About, arch: &str, given: Vec<Bundle>) -> Result<Self> {
        let manifests: Vec<_> = given.iter().map(|bundle| (bundle.id(), bundle.manifest())).collect();
        let choice = choose(about, arch, &manifests)?;
        given.iter().try_for_each(Bundle::verify)?;
        Ok(Self { given, choice })
    }

    pub fn manifest(&self) -> &Manifest {
        self.given[self.choice.current].manifest()
    }

    /// `meta` with these bundles. One that was built again has the same versions under another id.
    pub(super) fn put_in(&self, meta: &Meta) -> Result<Meta> {
        let mut text = serde_json::to_string(meta).context("read the backup's store")?;
        for (id, position) in &self.choice.in_upgrade {
            text = text.replace(&id.to_string(), &self.given[*position].id().to_string());
        }
        let mut meta: Meta = serde_json::from_str(&text).context("read the backup's store")?;
        meta.bundles.insert(self.manifest().arch.clone(), self.given[self.choice.current].id());
        Ok(meta)
    }
}

fn choose(about: &About, arch: &str, given: &[(Digest, &Manifest)]) -> Result<Choice> {
    let find = |id: Option<Digest>, versions: &BTreeMap<String, String>| {
        let same = given.iter().position(|(other, _)| Some(*other) == id);
        let alike = given.iter().position(|(_, it)| it.arch == arch && fits(versions, &it.versions));
        let Some(position) = same.or(alike) else {
            let given: Vec<_> =
                given.iter().map(|(_, it)| format!("{} for {}", releases(&it.versions), it.arch)).collect();
            refuse!(
                "this backup needs {}, for {arch}, but was given {}: name each that it needs with --bundle",
                about.bundles(),
                given.join(", and ")
            );
        };
        Ok(position)
    };
    if about.upgrade.is_empty() {
        return Ok(Choice { current: find(None, &about.versions)?, in_upgrade: BTreeMap::new() });
    }
    let in_use = about.upgrade.iter().filter(|bundle| bundle.arch == arch);
    let found = in_use.map(|it| Ok((it.id, find(Some(it.id), &it.versions)?))).collect::<Result<Vec<_>>>()?;
    let Some(&(_, current)) = found.first() else {
        refuse!(
            "the backup was made during an upgrade with no {arch} node: restore it on a machine like the lost one"
        );
    };
    Ok(Choice { current, in_upgrade: found.into_iter().collect() })
}

/// etcd's data has one format throughout a minor release.
fn fits(ran: &BTreeMap<String, String>, given: &BTreeMap<String, String>) -> bool {
    [("kubernetes", 3), ("etcd", 2)].into_iter().all(|(project, parts)| {
        let [ran, given] = [ran, given].map(|all| all.get(project).map_or("", String::as_str));
        ran.split('.').take(parts).eq(given.split('.').take(parts))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::BundleInUse;

    fn manifest(kubernetes: &str, etcd: &str) -> Manifest {
        let versions = [("kubernetes".into(), kubernetes.into()), ("etcd".into(), etcd.into())].into();
        Manifest { arch: "amd64".into(), versions, ..Manifest::default() }
    }

    fn about(ran: &Manifest, upgrade: &[(Digest, &Manifest)]) -> About {
        let in_use = |(id, it): &(Digest, &Manifest)| BundleInUse {
            id: *id,
            arch: it.arch.clone(),
            versions: it.versions.clone(),
        };
        About {
            cluster: "demo".into(),
            made_at: 0,
            saltern: String::new(),
            store_format: 1,
            versions: ran.versions.clone(),
            upgrade: upgrade.iter().map(in_use).collect(),
        }
    }

    #[test]
    fn a_bundle_must_have_the_same_kubernetes_and_minor_release_of_etcd() {
        let about = about(&manifest("1.34.3", "3.5.16"), &[]);
        let takes = |arch, given: Manifest| choose(&about, arch, &[(Digest::of(""), &given)]).is_ok();
        assert!(takes("amd64", manifest("1.34.3", "3.5.21")));
        assert!(!takes("arm64", manifest("1.34.3", "3.5.16")));
        assert!(
            !takes("amd64", manifest("1.34.4", "3.5.16")) && !takes("amd64", manifest("1.34.3", "3.6.0"))
        );
    }

    #[test]
    fn a_backup_from_an_unfinished_upgrade_needs_both_bundles_in_any_order() {
        let (old, new) = (manifest("1.33.4", "3.5.16"), manifest("1.34.3", "3.5.16"));
        let (old, new, rebuilt) = ((Digest::of("old"), &old), (Digest::of("new"), &new), Digest::of("again"));
        let about = about(old.1, &[old, new]);
        for alone in [old, new] {
            let refusal = choose(&about, "amd64", &[alone]).unwrap_err().to_string();
            assert!(refusal.contains("1.33.4 with etcd 3.5.16, and that of Kubernetes 1.34.3"), "{refusal}");
        }
        assert_eq!(
            choose(&about, "amd64", &[new, (rebuilt, old.1)]).unwrap(),
            Choice { current: 1, in_upgrade: [(old.0, 1), (new.0, 0)].into() }
        );
    }
}
