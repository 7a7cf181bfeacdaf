use std::{fmt, str::FromStr};

use crate::Invalid;

/// A release number: major, minor and patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// The major and minor numbers.
    pub const fn series(self) -> (u32, u32) {
        (self.0, self.1)
    }

    /// The first release number in a package's name or a program's banner.
    pub fn find_in(text: &str) -> Option<Self> {
        text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| word.parse().ok())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl FromStr for Version {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let numbers: Result<Vec<u32>, _> = text.trim_start_matches('v').split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[major, minor, patch]) => Ok(Self(major, minor, patch)),
            _ => Err(Invalid(format!("{text:?} is not a version: give three numbers, such as 1.34.3"))),
        }
    }
}

crate::serde_as_text!(Version);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_found_in_banners_and_package_names() {
        for (text, version) in [
            ("containerd github.com/containerd/containerd/v2 v2.2.1 dea7da5", Version(2, 2, 1)),
            ("runc_1%3a1.1.15+ds1-2+b4_amd64.deb", Version(1, 1, 15)),
            ("CoreDNS-1.8.4\nlinux/amd64, go1.16.4", Version(1, 8, 4)),
        ] {
            assert_eq!(Version::find_in(text), Some(version));
        }
        assert_eq!(Version::find_in("CNI bridge plugin version unknown"), None);
    }
}
