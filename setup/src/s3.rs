//! Fetching a backup from S3-compatible storage.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use saltern_bundle::Proxies;
use saltern_master::{archive::Name, s3::Bucket};
use saltern_model::Secret;
use saltern_pillar::config::{self, Config, S3};

use crate::{
    Error, Operator, Result,
    error::{fail, refuse},
};

pub const SCHEME: &str = "s3://";

/// One backup, or the latest in a folder.
pub struct Object {
    settings: S3,
    proxies: Proxies,
    name: Option<String>,
    /// The `AWS_` variables.
    variables: BTreeMap<String, Secret>,
}

impl Object {
    /// `url` is `s3://BUCKET/FOLDER/`, or has a backup's name after that. The server and the login are those
    /// of the variables, or else of `backup.s3` in `config`.
    pub fn locate(url: &str, config: Option<&Config>, variables: BTreeMap<String, Secret>) -> Result<Self> {
        let mut parts: Vec<_> =
            url.trim_start_matches(SCHEME).split('/').filter(|it| !it.is_empty()).collect();
        let name = parts.pop_if(|last| last.ends_with(".backup") || last.ends_with(".age")).map(String::from);
        let Some((bucket, folder)) = parts.split_first() else {
            refuse!("{url} names no bucket: write s3://BUCKET/PREFIX/")
        };
        let mut settings = config.and_then(|config| config.backup.s3.clone()).unwrap_or_default();
        settings.bucket = (*bucket).into();
        settings.prefix = folder.iter().map(|part| format!("{part}/")).collect();
        if let Some(endpoint) = variables.get("AWS_ENDPOINT_URL") {
            let wrong =
                |_| Error::Usage("give the S3 server as https://HOST[:PORT], without the bucket".into());
            settings.endpoint = Some(S3::endpoint(endpoint.expose()).map_err(wrong)?);
        }
        if variables.contains_key("AWS_SECRET_ACCESS_KEY") {
            settings.login = None;
        } else if settings.is_secret_encrypted() {
            refuse!(
                "backup.s3.secretAccessKey is encrypted to a key that is in the backup: set AWS_ACCESS_KEY_ID and \
                 AWS_SECRET_ACCESS_KEY"
            );
        }
        let config::Proxies { http, https, no_proxy } =
            config.map(|it| it.proxies.clone()).unwrap_or_default();
        Ok(Self { settings, proxies: Proxies { http, https, no_proxy }.or_environment(), name, variables })
    }

    pub fn is_latest(&self) -> bool {
        self.name.is_none()
    }

    pub(crate) async fn fetch(&self, operator: &impl Operator, folder: &Path) -> Result<PathBuf> {
        let variable = |name: &str| self.variables.get(name).map(|value| value.expose().to_owned());
        let bucket = Bucket::open(&self.settings, &self.proxies, variable)?;
        let name = match &self.name {
            Some(name) => name.clone(),
            None => {
                // The server refuses a host whose clock is far off, so such a name is the one that is wrong.
                let soon = Name::time(SystemTime::now() + Duration::from_secs(3600));
                let is_ahead = |name: &String| Name::read(name).is_some_and(|parts| *parts.time > *soon);
                let (ahead, names): (Vec<_>, Vec<_>) = bucket.list().await?.into_iter().partition(is_ahead);
                for name in ahead {
                    operator.remark(format_args!(
                        "{name} is passed over, since it was made under a wrong clock."
                    ));
                }
                let name = latest(&bucket.url(""), &names)?.to_owned();
                operator.remark(format_args!("The latest backup is {}.", bucket.url(&name)));
                name
            }
        };
        bucket.download(&name, &folder.join(&name)).await?;
        Ok(folder.join(name))
    }
}

fn latest<'a>(folder: &str, names: &'a [String]) -> Result<&'a str> {
    let mut read: Vec<_> = names.iter().filter_map(|name| Some((Name::read(name)?, name.as_str()))).collect();
    read.sort_by_key(|(parts, _)| parts.time);
    let of_each: BTreeMap<_, _> = read.iter().map(|(parts, name)| (parts.tag, *name)).collect();
    match Vec::from_iter(of_each.into_values())[..] {
        [] => fail!("there is no backup in {folder}: give the bucket and the prefix of backup.s3"),
        [name] => Ok(name),
        ref several => refuse!(
            "{folder} has backups of several clusters: name one. The latest of each is:\n  {folder}{}",
            several.join(&format!("\n  {folder}"))
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_is_taken_only_where_one_cluster_has_written() {
        let of = |names: &[&str]| {
            latest("s3://b/", &Vec::from_iter(names.iter().map(ToString::to_string))).map(String::from)
        };
        let (old, renamed) = ("z-a1-20260101T000000Z.backup.age", "demo-a1-20260102T000000Z.backup.age");
        assert_eq!(of(&[renamed, "notes.txt", old]).unwrap(), renamed);
        assert!(of(&["notes.txt"]).unwrap_err().to_string().contains("no backup"));
        let said = of(&[old, renamed, "demo-b2-20260103T000000Z.backup.age"]).unwrap_err().to_string();
        assert!(said.contains(renamed) && said.contains("s3://b/demo-b2-") && !said.contains(old), "{said}");
    }

    #[test]
    fn a_url_is_a_folder_with_or_without_its_slash_unless_it_names_a_backup() {
        let read = |url| {
            let Object { settings, name, .. } = Object::locate(url, None, BTreeMap::new()).unwrap();
            format!("{} {} {}", settings.bucket, settings.prefix, name.unwrap_or_default())
        };
        assert_eq!(
            [read("s3://b/demo"), read("s3://b/demo/"), read("s3://b")],
            ["b demo/ ", "b demo/ ", "b  "]
        );
        assert_eq!(read("s3://b/a/demo/x.backup.age"), "b a/demo/ x.backup.age");
        assert!(Object::locate("s3://", None, BTreeMap::new()).is_err());
    }
}
