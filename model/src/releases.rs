//! The supported minor versions of Kubernetes, and what goes with each.

use std::{
    fmt,
    str::FromStr,
    time::{Duration, SystemTime},
};

use crate::{Invalid, Version, bundle::Manifest};

pub struct Release {
    /// The newest patch release that is known here.
    pub kubernetes: Version,
    pub etcd: Version,
    pub coredns: Version,
    /// The tag of saltern's own pause image.
    pub pause: &'static str,
    pub containerd: Version,
    pub runc: Version,
    pub cni: Version,
    pub crictl: Version,
    pub helm: Version,
    /// The day from which Kubernetes fixes nothing in it.
    pub end_of_life: &'static str,
}

/// Oldest first. No row has an etcd before 3.6, which saltern 0.1.0 gave to 1.33 too: etcd cannot go back.
pub const RELEASES: [Release; 5] = [
    row(Version(1, 33, 13), Version(3, 6, 16), "2026-06-28"),
    row(Version(1, 34, 11), Version(3, 6, 16), "2026-10-27"),
    row(Version(1, 35, 12), Version(3, 6, 16), "2027-02-28"),
    row(Version(1, 36, 8), Version(3, 6, 16), "2027-06-28"),
    row(Version(1, 37, 4), Version(3, 7, 3), "2027-10-28"),
];

pub const DEFAULT: &Release = &RELEASES[3];

/// The tag changes whenever the program in the image does.
pub const PAUSE: &str = "1";

/// Older plugins' `portmap`, with nftables, captures traffic to a host port that is not for the host.
pub const OLDEST_CNI: Version = Version(1, 9, 1);

const NEAR_END_OF_LIFE: Duration = Duration::from_secs(90 * 86_400);

const fn row(kubernetes: Version, etcd: Version, end_of_life: &'static str) -> Release {
    Release {
        kubernetes,
        etcd,
        coredns: Version(1, 14, 7),
        pause: PAUSE,
        containerd: Version(2, 3, 7),
        runc: Version(1, 5, 2),
        cni: OLDEST_CNI,
        crictl: Version(kubernetes.0, kubernetes.1, 0),
        helm: Version(4, 2, 4),
        end_of_life,
    }
}

impl Release {
    pub fn of(kubernetes: impl Into<Wanted>) -> Result<&'static Self, Invalid> {
        let wanted = kubernetes.into();
        let all: &'static [Self; 5] = &RELEASES;
        let [oldest, .., newest] = all.each_ref().map(Self::minor);
        all.iter().find(|release| release.minor().series == wanted.series).ok_or_else(|| {
            Invalid(if wanted.series < oldest.series {
                format!("Kubernetes {wanted} is too old: use {oldest} to {newest}")
            } else {
                format!("Kubernetes {wanted} is too new: use {oldest} to {newest}, or a newer saltern")
            })
        })
    }

    pub fn minor(&self) -> Wanted {
        Wanted { series: self.kubernetes.series(), patch: None }
    }
}

/// A version of Kubernetes as an operator asks for it: `1.36.2`, or `1.36` for any patch release.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wanted {
    pub series: (u32, u32),
    pub patch: Option<u32>,
}

impl Wanted {
    pub fn accepts(self, version: Version) -> bool {
        self.series == version.series() && self.patch.is_none_or(|patch| patch == version.2)
    }

    /// With no patch release named, the table's.
    pub fn resolve(self) -> Result<Version, Invalid> {
        let Version(major, minor, newest) = Release::of(self)?.kubernetes;
        Ok(Version(major, minor, self.patch.unwrap_or(newest)))
    }
}

impl From<Version> for Wanted {
    fn from(version: Version) -> Self {
        Self { series: version.series(), patch: Some(version.2) }
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.series.0, self.series.1)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

impl FromStr for Wanted {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let minor = |version: Version| Self { series: version.series(), patch: None };
        text.parse::<Version>().map(Self::from).or_else(|_| format!("{text}.0").parse().map(minor)).map_err(
            |_| {
                let (minor, patch) = (DEFAULT.minor(), DEFAULT.kubernetes);
                Invalid(format!("{text:?} is not a version: give one such as {minor} or {patch}"))
            },
        )
    }
}

/// What to say of a version that is near its end of life, or past it.
pub fn end_of_life(kubernetes: Version, now: SystemTime) -> Option<String> {
    let release = Release::of(kubernetes).ok()?;
    let (minor, day) = (release.minor(), release.end_of_life);
    let end = humantime::parse_rfc3339(&format!("{day}T00:00:00Z")).ok()?;
    let state = match end.duration_since(now) {
        Ok(left) if left > NEAR_END_OF_LIFE => return None,
        Ok(left) if !left.is_zero() => format!("is near its end of life, on {day}, after which it gets"),
        _ => format!("is past its end of life, since {day}, and gets"),
    };
    let remedy = match RELEASES.iter().find(|next| next.kubernetes.series() > kubernetes.series()) {
        Some(next) => format!("move on to {}", next.minor()),
        None => "a newer saltern has the next version".to_owned(),
    };
    Some(format!("Kubernetes {minor} {state} no security fixes: {remedy}"))
}

/// What to say of a bundle whose `portmap` is unsafe in saltern's own pod network.
pub fn old_plugins(manifest: &Manifest) -> Option<String> {
    let plugins = manifest.version("cni").filter(|plugins| *plugins < OLDEST_CNI)?;
    Some(format!(
        "CNI plugins {plugins} are too old: a pod's host port may capture traffic that is not for its host. \
         Use a bundle with {OLDEST_CNI} or later, as `saltern bundle build` makes"
    ))
}

/// Whether a cluster may take this bundle into use. A version that it is `running` already is never
/// refused: the cluster must still be repaired, get new images, and go back from a failed upgrade.
pub fn admit(bundle: &Manifest, running: &[&Manifest], uses_portmap: bool) -> Result<(), Invalid> {
    let is_new = |project| !running.iter().any(|held| held.version(project) == bundle.version(project));
    if let Some(kubernetes) = bundle.version("kubernetes").filter(|_| is_new("kubernetes")) {
        Release::of(kubernetes)?;
    }
    old_plugins(bundle).filter(|_| uses_portmap && is_new("cni")).map_or(Ok(()), |why| Err(Invalid(why)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manifest(kubernetes: &str, cni: &str) -> Manifest {
        let versions = [("kubernetes".into(), kubernetes.into()), ("cni".into(), cni.into())].into();
        Manifest { versions, ..Manifest::default() }
    }

    #[test]
    fn a_minor_version_picks_its_row_and_a_patch_release_is_kept() {
        let resolved = |text: &str| text.parse::<Wanted>().and_then(Wanted::resolve).map_err(|error| error.0);
        assert_eq!(DEFAULT.minor().to_string(), "1.36");
        assert_eq!(resolved("1.37"), Ok(RELEASES[4].kubernetes));
        assert_eq!(resolved("v1.35.1"), Ok(Version(1, 35, 1)));
        assert!(resolved("1.32.9").unwrap_err().contains("too old: use 1.33 to 1.37"));
        assert!(resolved("1.38").unwrap_err().contains("too new"));
        for text in ["", "1", "1.36.", "latest", "1.36.0-rc.1"] {
            assert!(resolved(text).unwrap_err().contains("such as 1.36 or"), "{text}");
        }
    }

    #[test]
    fn the_end_of_life_is_told_ninety_days_ahead() {
        let on = |time: &str, version| end_of_life(version, humantime::parse_rfc3339(time).unwrap());
        let version = Version(1, 35, 0);
        assert_eq!(on("2026-11-29T23:59:59Z", version), None);
        assert!(
            on("2026-11-30T00:00:00Z", version)
                .unwrap()
                .contains("1.35 is near its end of life, on 2027-02-28")
        );
        let past = on("2027-02-28T00:00:00Z", version).unwrap();
        assert!(past.contains("is past its end of life") && past.ends_with("move on to 1.36"), "{past}");
        for release in RELEASES {
            assert!(on("2040-01-01T00:00:00Z", release.kubernetes).unwrap().contains(release.end_of_life));
        }
    }

    #[test]
    fn old_plugins_are_refused_unless_they_are_unused_or_already_run() {
        let (old, new) = (manifest("1.34.3", "1.8.0"), manifest("1.35.12", "1.9.1"));
        assert!(admit(&old, &[], true).unwrap_err().0.contains("1.9.1 or later"));
        assert!(admit(&old, &[&new], true).is_err());
        admit(&old, &[], false).unwrap();
        admit(&old, &[&old, &new], true).unwrap();
        admit(&new, &[&old], true).unwrap();
    }

    #[test]
    fn an_unknown_kubernetes_is_refused_unless_it_already_runs() {
        let future = manifest("1.38.0", "1.9.1");
        assert!(admit(&future, &[], true).unwrap_err().0.contains("too new"));
        admit(&future, &[&future], true).unwrap();
    }
}
