//! The arguments of `helm.release_present` and `helm.release_absent`.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::{List, Text};

arguments! {
    /// The compiler makes a `salt://` chart the state's content.
    Present {
        name: String,
        chart: String,
        namespace: Text = "default".into(),
        repo: Option<String>,
        version: Option<Text>,
        username: Option<Text>,
        password: Option<Text>,
        ca_file: Option<String>,
        /// Maps, and texts of YAML. A later one wins.
        values: Vec<Value>,
        set: List<Text>,
        flags: List<Flag>,
        wait: bool = true,
        timeout: Timeout,
    }

    Absent {
        name: String,
        namespace: Text = "default".into(),
        timeout: Timeout,
    }
}

/// Those of helm's flags that cannot cost a release its data, or send it elsewhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flag {
    NoHooks,
    SkipCrds,
    SkipSchemaValidation,
    TakeOwnership,
    WaitForJobs,
    Devel,
    InsecureSkipTlsVerify,
    PlainHttp,
}

impl Flag {
    pub fn is_for_download(self) -> bool {
        matches!(self, Self::Devel | Self::InsecureSkipTlsVerify | Self::PlainHttp)
    }
}

impl std::fmt::Display for Flag {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("--")?;
        serde::Serialize::serialize(self, f)
    }
}

/// Seconds, or a duration such as `10m`.
#[derive(Debug, Clone, Copy)]
pub struct Timeout(pub Duration);

impl Default for Timeout {
    fn default() -> Self {
        Self(Duration::from_secs(300))
    }
}

impl<'de> Deserialize<'de> for Timeout {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Text::deserialize(deserializer)?;
        let duration = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&text));
        let duration = duration.ok().filter(|it| (1..=7200).contains(&it.as_secs()));
        duration.map(Self).ok_or(de::Error::invalid_value(de::Unexpected::Other("this"), &"from 1s to 2h"))
    }
}
