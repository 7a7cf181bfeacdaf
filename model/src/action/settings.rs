//! The arguments of the modules that keep one of the host's settings.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;

use super::{List, Text};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FingerprintHash {
    Md5,
    #[default]
    Sha256,
}

arguments! {
    Timezone {
        name: String,
        /// The hardware clock keeps UTC. As in Salt, false leaves it as it is.
        utc: bool = true,
    }

    /// `cron.present` and `cron.absent`.
    Cron {
        /// The command.
        name: String,
        user: Text = "root".into(),
        minute: Text = "*".into(),
        hour: Text = "*".into(),
        daymonth: Text = "*".into(),
        month: Text = "*".into(),
        dayweek: Text = "*".into(),
        /// Such as `@reboot`, in place of the five times.
        special: Option<Text>,
        comment: Option<Text>,
        commented: bool,
        /// By default the command.
        identifier: Option<Text>,
    }

    CronEnv {
        name: String,
        value: Text,
        user: Text = "root".into(),
    }

    Alias {
        name: String,
        target: List<Text>,
        config: PathBuf = "/etc/aliases".into(),
    }

    Alternative {
        name: String,
        link: String,
        path: String,
        priority: Text,
    }

    Debconf {
        /// The package that owns the questions.
        name: String,
        data: BTreeMap<String, Selection>,
    }

    Selection {
        r#type: String,
        value: Option<Text>,
    }

    KnownHost {
        name: String,
        /// Without one, the file is the whole host's.
        user: Option<Text>,
        config: Option<PathBuf>,
        key: Option<String>,
        enc: Option<String>,
        fingerprint: Option<String>,
        fingerprint_hash_type: FingerprintHash,
        port: Option<u16>,
        hash_known_hosts: bool = true,
        /// Seconds.
        timeout: u32 = 5,
    }
}
