//! The arguments of `iptables.*`.

use serde::{Deserialize, Deserializer};

use super::{Options, Text};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Family {
    #[default]
    Ipv4,
    Ipv6,
}

/// Whether the rules are written to the file that is loaded at boot, or to which other.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
pub enum Save {
    Usual(bool),
    To(String),
}

/// `iptables.append`, `insert` and `delete`.
#[derive(Debug, Clone)]
pub struct Rule {
    pub table: String,
    pub family: Family,
    pub chain: Text,
    /// For `insert`.
    pub position: Option<Text>,
    pub save: Save,
    /// Any other argument is an option of iptables.
    pub options: Options,
}

impl<'de> Deserialize<'de> for Rule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut options = Options::deserialize(deserializer)?;
        options.take("name");
        Ok(Self {
            table: options.read("table")?.unwrap_or("filter".into()),
            family: options.read("family")?.unwrap_or_default(),
            chain: options.read("chain")?.unwrap_or_default(),
            position: options.read("position")?,
            save: options.read("save")?.unwrap_or(Save::Usual(false)),
            options,
        })
    }
}

arguments! {
    Policy {
        name: String,
        table: String = "filter".into(),
        family: Family,
        chain: Text,
        policy: String,
        save: Save = Save::Usual(false),
    }

    Chain {
        name: String,
        table: String = "filter".into(),
        family: Family,
    }
}
