//! Starting saltern on a host through the system's `ssh`, with the operator's own config, agent and known hosts.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Result, anyhow, bail};
use saltern_api::OperatorName;
use saltern_bundle::{Arch, Linkage};
use saltern_model::Digest;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt},
    process::Command,
};

use super::{Channel, Host};
use crate::output::usage;

/// The scripts are fixed: all data goes through standard input. Each is one line without `'`, `!` or `\`, so
/// that any login shell passes it on as it is.
const AS_ROOT: &str = r#"[ "$(id -u)" = 0 ] && exec sh -c "$0"; exec sudo -n sh -c "$0""#;
const START: &str = concat!(
    "set -e; program=/usr/local/bin/saltern; echo; ",
    "echo saltern-up $(uname -s) $(uname -m) $(sha256sum $program 2>/dev/null); ",
    "read size sum SUDO_USER; export SUDO_USER; ",
    r#"find /var/lib -maxdepth 1 -name ".saltern-up.*" -mtime +0 -exec rm -rf {} +; "#,
    r#"folder=$(mktemp -d /var/lib/.saltern-up.XXXXXX); trap "rm -rf $folder" EXIT; trap exit HUP PIPE TERM; "#,
    "cd $folder; if [ $size -gt 0 ]; then program=./saltern; head -c $size >saltern; ",
    r#"echo "$sum  saltern" | sha256sum -c - >/dev/null; chmod 700 saltern; fi; "#,
    "$program up-host",
);
const GREETING: &str = "saltern-up ";

pub struct Ssh {
    pub config: Option<PathBuf>,
    pub operator: OperatorName,
    pub programs: Programs,
}

/// The saltern for each architecture, by its name.
pub struct Programs(BTreeMap<String, (Vec<u8>, Digest)>);

/// ssh would have asked for a password, or about a host's key.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NeedsTerminal(String);

impl Programs {
    /// This program serves for its own architecture, unless another is given or it is only a client.
    pub fn read(given: &[PathBuf]) -> Result<Self> {
        let own = std::env::current_exe().ok().filter(|_| cfg!(feature = "node"));
        let read = |path: &Path| {
            let bytes = fs::read(path)
                .map_err(|error| usage(format_args!("cannot read {}: {error}", path.display())))?;
            let arch =
                [Arch::Amd64, Arch::Arm64].into_iter().find(|arch| Linkage::of(path, &bytes, *arch).is_ok());
            let arch = arch.ok_or_else(|| {
                usage(format_args!(
                    "{} is not a Linux program for amd64 or arm64: give the saltern binary",
                    path.display()
                ))
            })?;
            let digest = Digest::of(&bytes);
            Ok((arch.to_string(), (bytes, digest)))
        };
        own.iter().chain(given).map(|path| read(path)).collect::<Result<_>>().map(Self)
    }
}

impl Ssh {
    /// Unless it `may_ask`, ssh fails where it would have asked something.
    pub async fn connect(&self, destination: &str, may_ask: bool) -> Result<Host> {
        let mut command = Command::new("ssh");
        command.args(self.config.iter().flat_map(|file| ["-F".as_ref(), file.as_os_str()])).arg("-T");
        let options =
            ["ConnectTimeout=15", "ServerAliveInterval=15", "ClearAllForwardings=yes", "RemoteCommand=none"];
        command
            .args(options.into_iter().chain((!may_ask).then_some("BatchMode=yes")).flat_map(|it| ["-o", it]));
        command.args(["--", destination, &format!("sh -c '{AS_ROOT}' '{START}'")]);
        let child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        let mut channel = Channel::new(
            child.map_err(|error| anyhow!("cannot run ssh: {error}: install OpenSSH's client"))?,
        )?;

        // A login shell may print anything first.
        let mut line = Vec::new();
        while !line.starts_with(GREETING.as_bytes()) {
            line.clear();
            if !matches!(channel.output.read_until(b'\n', &mut line).await, Ok(1..)) {
                return Err(refused(destination, &channel.last_words().await));
            }
        }
        let line = String::from_utf8_lossy(&line);
        let (bytes, digest) = self.program_for(&Vec::from_iter(line.split_whitespace().skip(1)))?;
        let start = async {
            let input = channel.input()?;
            input.write_all(format!("{} {digest} {}\n", bytes.len(), self.operator).as_bytes()).await?;
            input.write_all(bytes).await?;
            anyhow::Ok(saltern_wire::frame::read(&mut channel.output, saltern_wire::frame::LIMIT).await?)
        };
        match start.await {
            Ok(about) => Ok(Host::new(about, channel)),
            Err(_) => bail!("{}", cannot_start(&channel.last_words().await)),
        }
    }

    /// Nothing is sent to a host that has it already.
    fn program_for(&self, words: &[&str]) -> Result<(&[u8], Digest)> {
        let (arch, installed) = match words {
            ["Linux", "x86_64", rest @ ..] => (Arch::Amd64, rest.first()),
            ["Linux", "aarch64", rest @ ..] => (Arch::Arm64, rest.first()),
            _ => bail!(
                "it is {}, and a node is Linux on amd64 or arm64",
                words[..words.len().min(2)].join(" on ")
            ),
        };
        match (self.programs.0.get(&arch.to_string()), installed) {
            (Some((bytes, digest)), _) if installed != Some(&digest.to_string().as_str()) => {
                Ok((bytes, *digest))
            }
            (_, Some(_)) => Ok((&[], Digest::default())),
            (_, None) => bail!("it needs a saltern for Linux on {arch}: give one with --binary"),
        }
    }
}

fn refused(destination: &str, said: &str) -> anyhow::Error {
    let has = |words| said.contains(words);
    if has("IDENTIFICATION HAS CHANGED") {
        anyhow!(
            "its host key is not the one that ssh knows\nIf it was rebuilt, `ssh {destination}` shows how to forget \
             the former key. If not, it may be another machine"
        )
    } else if has("Host key verification failed") {
        NeedsTerminal(format!(
            "ssh does not know its host key\nRun `ssh {destination}` once, and check the key"
        ))
        .into()
    } else if has("Permission denied (") {
        NeedsTerminal(format!("{said}\nLet your key in, as with `ssh-copy-id {destination}`")).into()
    } else if has("sudo") {
        anyhow!("{said}\nGive that user passwordless sudo, or log in as root")
    } else {
        anyhow!("{said}\nSee that `ssh {destination}` works, or correct it in cluster.yaml")
    }
}

fn cannot_start(said: &str) -> String {
    let remedy = match said {
        _ if said.contains("GLIBC") => "\nGive a saltern that was built for an older system, with --binary",
        _ if said.contains("up-host") => {
            "\nGive a saltern of this release that is not only a client, with --binary"
        }
        _ if said.contains("No space") => "\nMake room in /var/lib",
        _ => "",
    };
    format!("saltern does not start there: {}{remedy}", said.trim_start_matches("error: "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_login_shell_leaves_the_scripts_as_they_are() {
        assert!(![AS_ROOT, START].concat().contains(['\'', '!', '\\', '\n']));
    }

    #[test]
    fn a_program_is_sent_only_to_a_host_that_it_suits_and_that_lacks_it() {
        let digest = Digest::of("program");
        let programs = Programs([("amd64".into(), ("program".into(), digest))].into());
        let ssh = Ssh { config: None, operator: "ada".parse().unwrap(), programs };
        let sent = |words: &[&str]| {
            ssh.program_for(words).map(|(bytes, _)| bytes.len()).map_err(|it| it.to_string())
        };
        assert_eq!(sent(&["Linux", "x86_64"]), Ok(7));
        assert_eq!(sent(&["Linux", "x86_64", "another", "path"]), Ok(7));
        assert_eq!(sent(&["Linux", "x86_64", &digest.to_string(), "path"]), Ok(0));
        assert_eq!(sent(&["Linux", "aarch64", "its own", "path"]), Ok(0));
        assert!(sent(&["Linux", "aarch64"]).unwrap_err().contains("arm64: give one with --binary"));
        assert!(sent(&["FreeBSD", "amd64"]).unwrap_err().contains("FreeBSD on amd64"));
    }
}
