//! Which steps between versions are allowed.
//!
//! Kubernetes wants its API servers within one minor version of each other, and nothing newer than
//! the oldest of them. One minor version at a time, taken in the order of the parts, keeps to that.

use saltern_bundle::Version;

use crate::{
    Error,
    error::{Result, refuse},
};

/// The earliest patch release from which etcd's upgrade guides allow the next minor version.
const ETCD_STEPS: [Version; 2] = [Version(3, 5, 32), Version(3, 6, 11)];

pub fn check(project: &str, from: &str, to: &str) -> Result<()> {
    let parse = |text: &str| {
        text.parse::<Version>().map_err(|error| Error::Usage(format!("the version of {project}: {error}")))
    };
    let (from, to) = (parse(from)?, parse(to)?);
    let Version(major, minor, _) = from;
    if (to.0, to.1) < (major, minor) {
        refuse!(
            "{project} cannot go back from {from} to {to}, since {major}.{minor} may have stored what an older \
             release cannot read: stay on {major}.{minor}, or restore a backup from before"
        );
    }
    // What follows the last minor version of a major one cannot be known here.
    if (to.0, to.1) > (major, minor + 1) && (to.0, to.1) != (major + 1, 0) {
        refuse!("{project} cannot skip from {from} to {to}: upgrade to {major}.{} first", minor + 1);
    }
    let is_skipped =
        |step: &Version| from.series() == step.series() && from < *step && to.series() > step.series();
    if let Some(step) = ETCD_STEPS.into_iter().find(is_skipped).filter(|_| project == "etcd") {
        refuse!(
            "etcd cannot go from {from} to {to}: upgrade to {step} or a later {major}.{minor} first, with a bundle \
             from `saltern bundle build --kubernetes VERSION --etcd {step}`"
        );
    }
    Ok(())
}
