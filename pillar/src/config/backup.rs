//! The `backup` section.

use std::{path::Path, time::Duration};

use super::{Fault, field::Field, syntax};

const INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(10)..=Duration::from_secs(365 * 86_400);

#[derive(Debug, Clone, PartialEq)]
pub struct Backup {
    /// `None`: there is no schedule.
    pub interval: Option<Duration>,
    pub directory: String,
    pub keep: u32,
    /// age public keys. They also serve a `saltern backup` that names none.
    pub recipients: Vec<String>,
    /// Whether, with no recipients, the master's own backups are encrypted to the cluster's backup key.
    pub encrypt: bool,
}

impl Backup {
    pub fn uses_own_key(&self) -> bool {
        self.encrypt && self.recipients.is_empty()
    }
}

pub fn read(field: &Field) -> Backup {
    let [interval, directory, keep, recipients, encrypt] =
        field.section(["interval", "directory", "keep", "recipients", "encrypt"]);
    if interval.is_absent() && !(directory.is_absent() && keep.is_absent()) {
        field.note("without an interval no backup is made", "add one, such as `interval: 24h`");
    }
    let (mut keys, failures) = (Vec::new(), field.failures());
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
    let backup = Backup {
        interval: interval.parse(|text| syntax::duration(text, INTERVALS)),
        directory: directory.parse(writable_directory).unwrap_or_else(|| "/var/backups/saltern".into()),
        keep: keep.number(1..=10_000).unwrap_or(7),
        recipients: keys,
        encrypt: encrypt.boolean().unwrap_or(true),
    };
    if !backup.encrypt && !backup.recipients.is_empty() {
        encrypt.fail("backups with recipients are always encrypted", "remove this, or the recipients");
    }
    if backup.interval.is_some() && backup.uses_own_key() && field.failures() == failures {
        field.note(
            "scheduled backups are encrypted to a key that the master writes to /etc/saltern/backup-key.txt",
            "copy that file off the host, since no restore works without it, or list your own keys in recipients",
        );
    }
    backup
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
        assert!(refusal(&format!("{{encrypt: false, recipients: {key}}}")).contains("always encrypted"));
    }

    #[test]
    fn a_schedule_without_recipients_is_encrypted_and_says_where_its_key_is() {
        for (section, uses_own_key) in [("{interval: 6h}", true), ("{interval: 6h, encrypt: false}", false)] {
            let parsed = parse("c.yaml", &format!("backup: {section}")).unwrap();
            assert_eq!(parsed.config.backup.uses_own_key(), uses_own_key);
            let is_told = parsed.notes.iter().any(|note| note.to_string().contains("backup-key.txt"));
            assert_eq!(is_told, uses_own_key);
        }
    }
}
