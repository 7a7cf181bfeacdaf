//! `image.present`: an image from the bundle, in the containerd namespace that Kubernetes uses.

use std::{
    io,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use saltern_model::{Changes, action::cluster::ImagePresent};

use super::{Context, Failure, Resource, Result, change};
use crate::{
    blobs::{self, Verified},
    host::{Hands, Host},
};

/// The kubelet never collects an image with this label, and no registry could bring it back.
const PINNED: &str = "io.cri-containerd.pinned";
/// The digest of the archive that an image came from. It is set last, and so marks a whole import.
const ARCHIVE: &str = "saltern.archive";
const PATIENCE: Duration = Duration::from_secs(60);

impl Resource for ImagePresent {
    fn observe(&self, _host: &Host) -> Result<Changes> {
        let digest = self.blob.digest;
        let filter =
            format!(r#"name=={:?},labels."{ARCHIVE}"=="{digest}",labels."{PINNED}"==pinned"#, self.name);
        // `check` lists only images whose content is complete and unpacked.
        let ready = ctr(self, &["images", "check", "--quiet", &filter], None)?;
        let is_ready = ready.lines().any(|line| line == self.name);
        Ok(if is_ready { Changes::new() } else { change("imported", self.name.as_str()) })
    }

    fn apply(&self, host: &Host, hands: &Hands, found: Changes) -> Result<Changes> {
        let archive = blobs::obtain(host, hands, &self.name, &self.blob)?;
        // `--local` is containerd 1.7's default, and makes 2.x behave the same.
        ctr(self, &["images", "import", "--local", "-"], Some(archive))?;
        let labels = [format!("{PINNED}=pinned"), format!("{ARCHIVE}={}", self.blob.digest)];
        ctr(self, &["images", "label", &self.name, &labels[0], &labels[1]], None)?;
        Ok(found)
    }

    /// Takes away the name, and the pin with it. The kubelet collects the rest once no pod uses it.
    fn remove(&self, _host: &Host, _hands: &Hands) -> Result<Changes> {
        match ctr(self, &["images", "remove", &self.name], None) {
            Ok(removed) if !removed.trim().is_empty() => Ok(change("removed", self.name.as_str())),
            Ok(_) | Err(Failure::NotYet { .. }) => Ok(Changes::new()),
            Err(failure) => Err(failure),
        }
    }
}

/// Runs containerd's client. A failure counts as one only if containerd is there to answer.
fn ctr(image: &ImagePresent, arguments: &[&str], input: Option<Verified>) -> Result<String> {
    let result = run(&image.ctr, arguments, input);
    if let Err(error) = &result
        && (is_unreachable(error) || run(&image.ctr, &["version"], None).is_err())
    {
        let reason = format!("containerd does not answer ({error}): see `journalctl -u containerd`");
        return Err(Failure::NotYet { reason, patience: PATIENCE });
    }
    result.context(format_args!("{} the image {}", arguments[1], image.name))
}

/// containerd may have come up since, so asking it again would not tell.
fn is_unreachable(error: &io::Error) -> bool {
    let said = error.to_string();
    let signs = ["failed to dial", "cannot access socket", "connection error", "unavailable"];
    error.kind() != io::ErrorKind::Other || signs.iter().any(|sign| said.contains(sign))
}

fn run(ctr: &str, arguments: &[&str], input: Option<Verified>) -> io::Result<String> {
    let timeout = if input.is_some() { "--timeout=30m" } else { "--timeout=20s" };
    let mut child = Command::new(ctr)
        .args(["--namespace=k8s.io", "--connect-timeout=1s", timeout])
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| io::Error::new(error.kind(), format!("{ctr}: {error}")))?;
    let feed = input.zip(child.stdin.take());
    let output = thread::scope(|scope| {
        // Its error adds nothing: ctr refuses an archive that lacks anything, and says why.
        scope.spawn(|| feed.map(|(archive, mut stdin)| archive.unpack(&mut stdin)));
        child.wait_with_output()
    })?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(said.trim().lines().last().map_or_else(|| output.status.to_string(), str::to_owned)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blobs::tests::Node;

    #[test]
    fn an_image_waits_for_containerd_and_its_client() {
        let node = Node::new([]);
        for ctr in ["/bin/false", "/nonexistent/ctr"] {
            let image =
                ImagePresent { name: "saltern.invalid/pause:1".into(), blob: node.blob, ctr: ctr.into() };
            assert!(matches!(image.observe(&node.host), Err(Failure::NotYet { .. })), "{ctr}");
            assert_eq!(image.remove(&node.host, &node.hands), Ok(Changes::new()));
        }
    }
}
