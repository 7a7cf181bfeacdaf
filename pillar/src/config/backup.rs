//! The `backup` section.

use std::{path::Path, time::Duration};

use super::{Fault, field::Field, syntax};

const INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(10)..=Duration::from_secs(365 * 86_400);

#[derive(Debug, Clone, PartialEq)]
pub struct Backup {
    /// Absent: there is no schedule.
    pub interval: Option<Duration>,
    pub directory: String,
    pub keep: u32,
    /// age public keys. They also serve a `saltern backup` that names none.
    pub recipients: Vec<String>,
}

pub fn read(field: &Field) -> Backup {
    let [interval, directory, keep, recipients] =
        field.section(["interval", "directory", "keep", "recipients"]);
    if interval.is_absent() && !(directory.is_absent() && keep.is_absent()) {
        field.note("without an interval no backup is made", "add one, such as `interval: 24h`");
    }
    let mut keys = Vec::new();
    for (word, place) in recipients.words() {
        if is_public_key(word) {
            keys.push(word.to_lowercase());
        } else {
            // It is not quoted: the likeliest slip is to give the secret key.
            place.fail("this is not an age public key", "write what `age-keygen -y` prints: age1…");
        }
    }
    keys.sort();
    keys.dedup();
    Backup {
        interval: interval.parse(|text| syntax::duration(text, INTERVALS)),
        directory: directory.parse(writable_directory).unwrap_or_else(|| "/var/backups/saltern".into()),
        keep: keep.number(1..=10_000).unwrap_or(7),
        recipients: keys,
    }
}

fn is_public_key(text: &str) -> bool {
    bech32::decode(text).is_ok_and(|(kind, key)| kind.to_lowercase() == "age" && key.len() == 32)
}

fn writable_directory(text: &str) -> Result<String, Fault> {
    if !text.starts_with('/') || text.split('/').any(|part| part == "..") || text.contains(char::is_control) {
        return Err(Fault::new("is not a plain absolute path", "start with /, and use no .."));
    }
    // The master's unit makes these read-only.
    if ["/boot", "/efi", "/etc", "/usr"].iter().any(|system| Path::new(text).starts_with(system)) {
        return Err(Fault::new("is where the master may not write", "choose one such as /mnt/backups"));
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use crate::config::parse;

    #[test]
    fn a_schedule_is_read_and_a_secret_key_is_refused_unquoted() {
        let key = bech32::encode::<bech32::Bech32>(bech32::Hrp::parse("age").unwrap(), &[7; 32]).unwrap();
        let text = format!("backup: {{interval: 6h, keep: 3, recipients: {key}}}");
        let backup = parse("c.yaml", &text).unwrap().config.backup;
        assert_eq!((backup.interval.unwrap().as_secs(), backup.keep), (21_600, 3));
        assert_eq!(backup.recipients, [key.as_str()]);

        let refusal = |section: &str| parse("c.yaml", &format!("backup: {section}")).unwrap_err().to_string();
        assert!(!refusal("{recipients: AGE-SECRET-KEY-1QQQQ}").contains("QQQQ"));
        assert!(refusal(&format!("{{recipients: {}}}", &key[..key.len() - 1])).contains("age public key"));
        assert!(refusal("{keep: 0}").contains("from 1 to"));
        assert!(refusal("{directory: /etc/backups}").contains("may not write"));
        assert!(refusal("{directory: backups}").contains("absolute"));
    }
}
