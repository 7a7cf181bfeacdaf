use std::{collections::BTreeSet, fmt, str::FromStr};

use crate::Invalid;

/// A node's name: lower case, and valid both as a Kubernetes name and as a label value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeName(String);

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for NodeName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.trim().to_ascii_lowercase();
        let is_label = |part: &str| {
            !part.is_empty()
                && !part.starts_with('-')
                && !part.ends_with('-')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        if name.len() <= 63 && name.split('.').all(is_label) {
            return Ok(Self(name));
        }
        Err(Invalid(format!(
            "{text:?} is not a valid node name: use at most 63 letters, digits, hyphens and dots, \
             and begin and end with a letter or digit"
        )))
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

crate::serde_as_text!(NodeName);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Master,
    ControlPlane,
    Etcd,
    Worker,
}

pub type Roles = BTreeSet<Role>;

impl Role {
    pub const ALL: [Self; 4] = [Self::Master, Self::ControlPlane, Self::Etcd, Self::Worker];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Master => "master",
            Self::ControlPlane => "control-plane",
            Self::Etcd => "etcd",
            Self::Worker => "worker",
        }
    }

    /// Roles as they are typed on a command line.
    pub fn list(roles: &Roles) -> String {
        roles.iter().map(|role| role.as_str()).collect::<Vec<_>>().join(",")
    }
}

impl FromStr for Role {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::ALL.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            Invalid(match crate::closest(text, Self::ALL.map(Self::as_str)) {
                Some(meant) => format!("there is no role {text:?}: did you mean {meant}?"),
                None => format!("there is no role {text:?}: choose from {}", Self::list(&Self::ALL.into())),
            })
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

crate::serde_as_text!(Role);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_lower_cased_once_and_unsafe_ones_refused() {
        assert_eq!("Rack-Seven.Example".parse::<NodeName>().unwrap().as_str(), "rack-seven.example");
        for bad in ["", "db_host", "-a", "a-", "a..b", "a b", "../a", "a\nb", &"a".repeat(64)] {
            assert!(bad.parse::<NodeName>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_misspelt_role_suggests_the_right_one() {
        assert!("controlplane".parse::<Role>().unwrap_err().0.ends_with("did you mean control-plane?"));
    }
}
