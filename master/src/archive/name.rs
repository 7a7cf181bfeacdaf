//! The name of a scheduled backup: `CLUSTER-TAG-TIME.backup`, with `.age` if it is encrypted.

use std::time::SystemTime;

/// The parts of one. Times sort as their text does.
#[derive(Debug, PartialEq)]
pub struct Name<'a> {
    /// Tells this cluster's files from those of another with the same name.
    pub tag: &'a str,
    pub time: &'a str,
    pub is_encrypted: bool,
}

impl<'a> Name<'a> {
    pub fn write(cluster: &str, tag: &str, at: SystemTime, is_encrypted: bool) -> String {
        format!("{cluster}-{tag}-{}.backup{}", Self::time(at), if is_encrypted { ".age" } else { "" })
    }

    pub fn time(at: SystemTime) -> String {
        humantime::format_rfc3339_seconds(at).to_string().replace(['-', ':'], "")
    }

    pub fn read(name: &'a str) -> Option<Self> {
        let plain = name.strip_suffix(".age");
        let (rest, time) = plain.unwrap_or(name).strip_suffix(".backup")?.rsplit_once('-')?;
        let is_time =
            time.len() == 16 && time.ends_with('Z') && time.bytes().filter(u8::is_ascii_digit).count() == 14;
        is_time.then_some(Self { tag: rest.rsplit_once('-')?.1, time, is_encrypted: plain.is_some() })
    }
}
