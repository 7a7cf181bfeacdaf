//! Runs the bundle's `helm`, with a home of its own and nothing of the master's environment.

mod chart;
mod history;

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_bundle::{Bundle, Programs, Proxies};
use saltern_model::{
    action::cluster::{Issuer, Profile},
    bundle::HELM,
    ports,
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

pub use self::{chart::Chart, history::History};
use crate::{
    error::{Context, Error, Result, fail},
    keys::Keys,
};

/// For a command that waits for no pod.
pub const QUICK: Duration = Duration::from_secs(120);
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(86_400);

pub struct Helm {
    program: File,
    home: TempDir,
    proxies: Proxies,
}

impl Helm {
    /// This blocks.
    pub fn open(bundle: &Bundle, keys: &Keys, proxies: Proxies, state_dir: &Path) -> Result<Self> {
        if bundle.manifest().version(HELM.1).is_none_or(|version| version.0 < 4) {
            fail!(
                "the cluster's bundle has no Helm 4: make one with this release's `saltern bundle build`, and give \
                 it to `saltern apply --bundle`, or to `saltern upgrade --bundle` if its versions are others"
            );
        }
        let program = Programs::new(bundle).unpack(HELM.0).context("unpack helm from the bundle")?;
        let profile = Profile::client("helm", Issuer::Kubernetes, "saltern-master", "system:masters");
        let leaf = keys.issue(&profile, CERTIFICATE_LIFETIME)?;
        let [ca, certificate, key] =
            [&*keys.trusted(Issuer::Kubernetes), &leaf.certificate, leaf.key.expose()]
                .map(|text| BASE64_STANDARD.encode(text));
        let server = format!("https://127.0.0.1:{}", ports::API_PROXY);
        let kubeconfig = json!({
            "clusters": [{"name": "it", "cluster": {"server": server, "certificate-authority-data": ca}}],
            "users": [{"name": "it", "user": {"client-certificate-data": certificate, "client-key-data": key}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        });
        let doing = format!("write in {}", state_dir.display());
        let home = TempDir::new_in(state_dir).context(&doing)?;
        fs::write(home.path().join("kubeconfig"), kubeconfig.to_string()).context(doing)?;
        Ok(Self { program, home, proxies })
    }

    pub async fn history(&self, release: &Release<'_>) -> Result<History> {
        match self.json(&["history"], &release.arguments(), QUICK).await {
            Err(Error::Failed(said)) if said.contains("release: not found") => Ok(History::default()),
            history => history,
        }
    }

    pub async fn namespaces_with(&self, name: &str) -> Result<Vec<String>> {
        #[derive(serde::Deserialize)]
        struct Listed {
            name: String,
            namespace: String,
        }
        let all: Vec<Listed> = self.json(&["list", "--all-namespaces", "--max=0"], &[], QUICK).await?;
        Ok(all.into_iter().filter(|it| it.name == name).map(|it| it.namespace).collect())
    }

    pub async fn manifest(&self, release: &Release<'_>, revision: u64) -> Result<String> {
        self.run(&["get", "manifest", &format!("--revision={revision}")], &release.arguments(), QUICK).await
    }

    pub async fn json<T: DeserializeOwned>(
        &self,
        command: &[&str],
        arguments: &[String],
        patience: Duration,
    ) -> Result<T> {
        let text = self.run(&[command, &["--output=json"]].concat(), arguments, patience).await?;
        // Not in serde's words, which may quote a Secret. Helm may say something first.
        let answer = text.lines().find_map(|line| serde_json::from_str(line).ok());
        answer.ok_or_else(|| Error::Failed(format!("the answer of `helm {}` is unreadable", command[0])))
    }

    pub async fn run(&self, command: &[&str], arguments: &[String], patience: Duration) -> Result<String> {
        self.finish(self.command(command, arguments), None, patience).await
    }

    /// Only this goes through the site's proxy.
    async fn download(&self, command: &[&str], arguments: &[String], input: Option<&str>) -> Result<()> {
        let mut command = self.command(command, arguments);
        self.proxies.pass_to(&mut command);
        self.finish(command, input, QUICK).await.map(drop)
    }

    fn command(&self, command: &[&str], arguments: &[String]) -> Command {
        let (mut helm, home) =
            (Command::new(format!("/proc/self/fd/{}", self.program.as_raw_fd())), self.home.path());
        helm.arg0(HELM.0).args(command).args(arguments).current_dir(home).env_clear();
        helm.env("HOME", home).env("TMPDIR", home).env("KUBECONFIG", home.join("kubeconfig"));
        helm.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        helm
    }

    async fn finish(&self, command: Command, input: Option<&str>, patience: Duration) -> Result<String> {
        let running = async {
            let mut child = tokio::process::Command::from(command).kill_on_drop(true).spawn()?;
            if let (Some(mut stdin), Some(input)) = (child.stdin.take(), input) {
                stdin.write_all(input.as_bytes()).await?;
            }
            child.wait_with_output().await
        };
        let Ok(output) = tokio::time::timeout(patience, running).await else {
            fail!("helm did not end within {} s", patience.as_secs())
        };
        let output = output.context("run helm")?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let error = said.split_once("Error: ").map_or(&*said, |(_, error)| error);
            fail!("helm: {:.2000}", error.trim());
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

#[derive(Clone, Copy)]
pub struct Release<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

impl Release<'_> {
    pub fn arguments(&self) -> Vec<String> {
        vec![format!("--namespace={}", self.namespace), "--".into(), self.name.into()]
    }
}

impl std::fmt::Display for Release<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
