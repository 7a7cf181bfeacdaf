//! Checks a config's settings for Kubernetes, etcd and containerd against a bundle.

use saltern_bundle::{Bundle, Programs};
use saltern_pillar::config::{Problem, Problems, components};

/// Gives the notes. It runs the bundle's programs, and so blocks, only if the config has flags or gates.
pub fn check(file_name: &str, text: &str, bundle: &Bundle) -> Result<Vec<Problem>, Problems> {
    let mut programs = Programs::new(bundle);
    let mut run = |name: &str, arguments: &[String]| programs.run(name, arguments);
    components::check(file_name, text, Some((bundle.manifest(), &mut run)))
}
