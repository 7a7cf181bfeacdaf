//! Whether a bundle's programs can take the place of a node's with no drain.

use std::collections::BTreeMap;

use saltern_model::{Version, bundle::Manifest};

/// By project, as in a bundle.
pub type Versions = BTreeMap<String, Version>;

/// Every reason why not, each with its remedy.
pub fn check(node: &str, running: &Versions, bundle: &Manifest) -> Vec<String> {
    let judge = |(project, &has): (&String, &Version)| {
        let given = bundle.version(project)?;
        let (title, fits, remedy) = match project.as_str() {
            "kubernetes" => (
                "Kubernetes",
                given.series() == has.series() && given >= has,
                format!(
                    "bring all nodes to one version with kubeadm, and give a bundle of that, such as from \
                     `saltern bundle build --kubernetes {has}`"
                ),
            ),
            "etcd" => (
                "etcd",
                given.series() == has.series(),
                format!("give a bundle from `saltern bundle build --etcd {has}`"),
            ),
            // It cannot read what a later release has stored.
            "containerd" => (
                "containerd",
                given.series() >= has.series(),
                "give a bundle with that release or a later one, such as from `saltern bundle build --dir DIR`".into(),
            ),
            _ => return None,
        };
        (!fits).then(|| format!("{node} runs {title} {has}, and the bundle has {given}: {remedy}"))
    };
    running.iter().filter_map(judge).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_patch_of_kubernetes_any_patch_of_etcd_and_no_earlier_containerd_fit() {
        let versions = [("kubernetes", "1.34.3"), ("etcd", "3.6.4"), ("containerd", "2.1.5")];
        let bundle = Manifest {
            versions: versions.map(|(it, has)| (it.into(), has.into())).into(),
            ..Default::default()
        };
        let fits = |project: &str, has: &str| {
            check("n", &[(project.into(), has.parse().unwrap())].into(), &bundle).is_empty()
        };
        assert!(
            fits("kubernetes", "1.34.0") && !fits("kubernetes", "1.34.4") && !fits("kubernetes", "1.33.9")
        );
        assert!(fits("etcd", "3.6.9") && !fits("etcd", "3.5.21"));
        assert!(fits("containerd", "1.7.27") && fits("containerd", "2.1.9") && !fits("containerd", "2.2.0"));
    }
}
