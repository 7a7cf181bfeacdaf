//! The `backup` section.

use std::{path::Path, time::Duration};

use saltern_model::Secret;
use url::Url;

use super::{Fault, field::Field, registries::certificates, syntax};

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
    pub s3: Option<S3>,
}

/// Where each scheduled backup is sent.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct S3 {
    /// `None`: Amazon's, for the region.
    pub endpoint: Option<String>,
    pub bucket: String,
    /// Empty, or a folder with a slash at its end.
    pub prefix: String,
    pub region: Option<String>,
    /// The access key's id, and its secret, which may be encrypted. `None`: those of the environment.
    pub login: Option<(String, Secret)>,
    /// In PEM, trusted beside the system's.
    pub ca: Option<String>,
}

impl Backup {
    pub fn uses_own_key(&self) -> bool {
        self.encrypt && self.recipients.is_empty()
    }
}

pub fn read(field: &Field) -> Backup {
    let [interval, directory, keep, recipients, encrypt, s3] =
        field.section(["interval", "directory", "keep", "recipients", "encrypt", "s3"]);
    if interval.is_absent() && !(directory.is_absent() && keep.is_absent() && s3.is_absent()) {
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
        s3: read_s3(&s3),
    };
    if !backup.encrypt && backup.s3.is_some() {
        encrypt.fail("backups that go to S3 are always encrypted", "remove this, or s3");
    }
    if !backup.encrypt && !backup.recipients.is_empty() {
        encrypt.fail("backups with recipients are always encrypted", "remove this, or the recipients");
    }
    if backup.interval.is_some() && backup.uses_own_key() && field.failures() == failures {
        field.note(
            "scheduled backups are encrypted to a key that the master writes to /etc/saltern/backup-key.txt",
            "keep what `saltern backup --print-key` prints, since no restore works without it, or list your own keys in recipients",
        );
    }
    backup
}

fn read_s3(field: &Field) -> Option<S3> {
    let [endpoint, bucket, prefix, region, id, secret, ca] =
        field.section(["endpoint", "bucket", "prefix", "region", "accessKeyId", "secretAccessKey", "ca"]);
    if !field.is_map() {
        return None;
    }
    let word = |extra: &'static str, what: &'static str| {
        move |text: &str| match text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c)) {
            true => Ok(text.to_owned()),
            false => Err(Fault::new(
                format!("is not {what}"),
                format!("write only that, in letters, digits and {extra}"),
            )),
        }
    };
    let failures = field.failures();
    let login =
        (id.parse_secret(word("-_.+=@/:", "a key's id")), secret.parse_secret(|text| Ok(Secret::new(text))));
    let name = bucket.parse(word("-_.", "a bucket's name"));
    if field.failures() == failures {
        match (&name, &login) {
            (None, _) => bucket.fail("missing", "give the bucket's name"),
            (_, (Some(_), None)) => secret.fail("missing", "give it, or take accessKeyId out"),
            (_, (None, Some(_))) => id.fail("missing", "give it, or take secretAccessKey out"),
            _ => {}
        }
    }
    Some(S3 {
        endpoint: endpoint.parse(S3::endpoint),
        bucket: name.unwrap_or_default(),
        prefix: prefix.parse(folder).unwrap_or_default(),
        region: region.parse(word("-_", "a region")),
        login: login.0.zip(login.1),
        ca: ca.parse_secret(certificates),
    })
}

impl S3 {
    pub fn is_secret_encrypted(&self) -> bool {
        self.login.as_ref().is_some_and(|(_, secret)| secret.expose().contains("AGE ENCRYPTED FILE"))
    }

    pub fn endpoint(text: &str) -> Result<String, Fault> {
        let is_plain = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && !url.authority().contains('@')
                && url.path() == "/"
                && url.query().is_none()
        };
        match Url::parse(text).ok().filter(is_plain) {
            Some(url) => Ok(url.origin().ascii_serialization()),
            None => Err(Fault::new(
                "is not an S3 server's URL",
                "write https://HOST or https://HOST:PORT, without the bucket",
            )),
        }
    }
}

fn folder(text: &str) -> Result<String, Fault> {
    let parts = || text.split('/').filter(|part| !part.is_empty());
    if parts().any(|part| [".", ".."].contains(&part) || part.contains(|c: char| c.is_control() || c == ':'))
    {
        return Err(Fault::new("is not a folder in a bucket", "write one such as backups/demo/"));
    }
    Ok(parts().map(|part| format!("{part}/")).collect())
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
    fn s3_is_read_with_its_prefix_as_a_folder_and_is_always_encrypted() {
        let read = |section: &str| parse("c.yaml", &format!("backup: {{interval: 1h, {section}}}"));
        for prefix in ["demo", "demo/", "/demo//"] {
            let section = format!("s3: {{endpoint: 'https://S3.example:443/', bucket: b, prefix: {prefix}}}");
            let s3 = read(&section).unwrap().config.backup.s3.unwrap();
            assert_eq!((s3.endpoint.as_deref(), s3.prefix.as_str()), (Some("https://s3.example"), "demo/"));
        }
        let config = read("s3: {bucket: b, accessKeyId: id, secretAccessKey: hush}").unwrap().config;
        assert!(config.secrets()[0].expose() == "hush" && !config.resolved().to_string().contains("hush"));
        for (section, refusal) in [
            ("s3: {prefix: a}", "bucket's name"),
            ("s3: {bucket: 's3://b'}", "bucket's name"),
            ("s3: {bucket: b, endpoint: s3.example}", "https://HOST"),
            ("s3: {bucket: b, endpoint: 'https://s3.example/b'}", "without the bucket"),
            ("s3: {bucket: b, prefix: a/../b}", "not a folder"),
            ("s3: {bucket: b, accessKeyId: id}", "secretAccessKey"),
            ("s3: {bucket: b}, encrypt: false", "always encrypted"),
        ] {
            assert!(read(section).unwrap_err().to_string().contains(refusal), "{section}");
        }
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
