//! A state's chart and values, as files for helm.

use std::{fs, io, path::Path};

use saltern_model::{Digest, Version, action::helm::Present, plan::Content};
use tempfile::TempDir;

use super::Helm;
use crate::{
    error::{Context, Result, fail},
    store,
};

pub struct Chart<'a> {
    helm: &'a Helm,
    release: &'a Present,
    content: &'a Content,
    folder: TempDir,
    /// Once it is on the disk.
    path: Option<String>,
}

impl<'a> Chart<'a> {
    pub fn new(helm: &'a Helm, release: &'a Present, content: &'a Content) -> Result<Self> {
        let folder = TempDir::new_in(helm.home.path()).context("make a folder for the chart")?;
        Ok(Self { helm, release, content, folder, path: None })
    }

    /// Of all that decides what is installed. A repository is asked only if the version is open.
    pub async fn digest(&mut self) -> Result<Digest> {
        let Present { chart, repo, version, values, set, flags, .. } = self.release;
        let is_exact =
            version.as_deref().is_some_and(|it| it.parse::<Version>().is_ok() && it.split('.').count() == 3);
        let source = match self.content {
            Content::None if is_exact => Digest::of(store::encode(&(chart, repo, version.as_deref()))),
            Content::None => Digest::of(fs::read(self.path().await?).context("read the chart")?),
            in_tree => Digest::of(store::encode(in_tree)),
        };
        let set: Vec<&str> = set.iter().map(|it| &**it).collect();
        Ok(Digest::of(store::encode(&(source, values, set, flags.to_vec()))))
    }

    /// For `helm upgrade`, after its own.
    pub async fn arguments(&mut self) -> Result<Vec<String>> {
        let Present { name, namespace, values, set, flags, .. } = self.release;
        let mut arguments = vec![format!("--namespace={namespace}")];
        for (index, values) in values.iter().enumerate() {
            let path = self.folder.path().join(format!("values-{}.yaml", index + 1));
            let text = values.as_str().map_or_else(|| values.to_string(), str::to_owned);
            fs::write(&path, text).context("write the values")?;
            arguments.push(format!("--values={}", path.display()));
        }
        arguments.extend(set.iter().map(|it| format!("--set={it}")));
        arguments.extend(flags.iter().filter(|it| !it.is_for_download()).map(ToString::to_string));
        arguments.extend(["--".into(), name.clone(), self.path().await?]);
        Ok(arguments)
    }

    async fn path(&mut self) -> Result<String> {
        if let Some(path) = &self.path {
            return Ok(path.clone());
        }
        let mut path = self.folder.path().join("chart");
        match self.content {
            Content::Missing(reason) => fail!("{reason}"),
            Content::File(archive) => write(&path, &archive.0).context("write the chart")?,
            Content::Tree(files) => files
                .iter()
                .try_for_each(|(name, body)| write(&path.join(name), &body.0))
                .context("write the chart")?,
            Content::None => {
                self.pull(&path).await?;
                let pulled =
                    fs::read_dir(&path).and_then(|mut all| all.next().ok_or(io::ErrorKind::NotFound)?);
                path = pulled.context("find the chart that helm pulled")?.path();
            }
        }
        Ok(self.path.insert(path.display().to_string()).clone())
    }

    /// The password stays off the command line.
    async fn pull(&self, into: &Path) -> Result<()> {
        let Present { chart, repo, version, username, password, ca_file, flags, .. } = self.release;
        fs::create_dir(into).context("make a folder for the chart")?;
        let ca = ca_file.as_ref().map(|path| format!("--ca-file={path}"));
        let flags: Vec<_> = flags.iter().filter(|it| it.is_for_download()).map(ToString::to_string).collect();
        let log_in = async |command: &[&str], translated: &[(&str, &str)], places: &[&str]| {
            let user =
                username.iter().flat_map(|name| [format!("--username={name}"), "--password-stdin".into()]);
            let translated = translated.iter().filter(|(flag, _)| flags.iter().any(|it| it == flag));
            let options = user.chain(ca.clone()).chain(translated.map(|(_, theirs)| theirs.to_string()));
            let arguments: Vec<_> =
                options.chain(["--"].iter().chain(places).map(|it| it.to_string())).collect();
            self.helm.download(command, &arguments, password.as_deref()).await
        };
        const INSECURE: &str = "--insecure-skip-tls-verify";
        let address = match repo {
            Some(repo) if repo.starts_with("oci://") => format!("{}/{chart}", repo.trim_end_matches('/')),
            Some(repo) => {
                log_in(&["repo", "add", "--force-update"], &[(INSECURE, INSECURE)], &["repo", repo]).await?;
                // Helm's own commands name a chart after the repository's local name.
                format!("repo/{}", chart.rsplit('/').next().unwrap_or(chart))
            }
            None => chart.clone(),
        };
        if let Some(host) =
            address.strip_prefix("oci://").and_then(|it| it.split('/').next()).filter(|_| username.is_some())
        {
            log_in(
                &["registry", "login"],
                &[(INSECURE, "--insecure"), ("--plain-http", "--plain-http")],
                &[host],
            )
            .await?;
        }
        let version = version.as_ref().map(|it| format!("--version={it}"));
        let last = [format!("--destination={}", into.display()), "--".into(), address];
        let arguments: Vec<_> = flags.iter().cloned().chain(ca.clone()).chain(version).chain(last).collect();
        self.helm.download(&["pull"], &arguments, None).await
    }
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes))
}
