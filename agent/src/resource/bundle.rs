//! `bundle.installed`: an executable from the bundle.

use std::{
    fs::{self, File, Metadata},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::unistd::{getegid, geteuid};
use saltern_model::{Changes, Digest, action::cluster::BundleInstalled};
use serde_json::json;

use super::{Resource, file::look};
use crate::{
    blobs,
    error::{Context, Failure, Result},
    host::{Access, Host, WriteAccess},
};

const MODE: u32 = 0o755;

impl Resource for BundleInstalled {
    fn observe(&self, host: &Host) -> Result<Changes> {
        let path = Path::new(&self.name);
        let mut changes = Changes::new();
        let mut differs = |what: &str, old: Option<String>, new: String| {
            if old.as_ref() != Some(&new) {
                changes.insert(what.into(), json!({"old": old, "new": new}));
            }
        };
        match look(path)? {
            Some(found) if found.is_dir() => {
                return Err(Failure::Failed(format!("{} is a directory: move it away", self.name)));
            }
            Some(found) if found.is_file() => {
                let digest = match fs::read_to_string(stamp_path(host, path)) {
                    Ok(stamped) if stamped == stamp(self.blob.digest, &found) => Ok(self.blob.digest),
                    _ => File::open(path).and_then(|file| blobs::digest_of(&file)),
                };
                let digest = digest.context(format_args!("read {}", self.name))?;
                differs("sha256", Some(digest.to_string()), self.blob.digest.to_string());
                differs("mode", Some(format!("{:04o}", found.mode() & 0o7777)), format!("{MODE:04o}"));
                differs("uid", Some(found.uid().to_string()), geteuid().to_string());
            }
            _ => differs("sha256", None, self.blob.digest.to_string()),
        }
        Ok(changes)
    }

    fn apply(&self, host: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let (path, stamp_path) = (Path::new(&self.name), stamp_path(host, Path::new(&self.name)));
        for parent in [path.parent(), stamp_path.parent()].into_iter().flatten() {
            writer.make_dirs(parent)?;
        }
        let access = Access { mode: MODE, uid: Some(geteuid().as_raw()), gid: Some(getegid().as_raw()) };
        let mut unpacked = Ok(());
        let written = writer.write_with(path, access, |draft| {
            unpacked = blobs::unpack_to(host, writer, &self.name, &self.blob, draft);
            if unpacked.is_ok() { Ok(()) } else { Err(ErrorKind::Other.into()) }
        });
        unpacked.and(written)?;

        // A stamp that is lost or torn costs only a hash, so it need not be synced.
        fs::metadata(path)
            .and_then(|written| fs::write(&stamp_path, stamp(self.blob.digest, &written)))
            .context(format_args!("write {}", stamp_path.display()))?;
        Ok(found)
    }

    fn remove(&self, host: &Host, _writer: &WriteAccess) -> Result<Changes> {
        let path = Path::new(&self.name);
        let mut changes = Changes::new();
        if look(path)?.is_some_and(|found| found.is_file()) {
            fs::remove_file(path).context(format_args!("remove {}", self.name))?;
            changes.insert("removed".into(), json!(self.name));
        }
        // Tidying only: the stamp, and those of saltern's own directories that are now empty.
        let _ = fs::remove_file(stamp_path(host, path));
        let is_ours = |directory: &&Path| directory.iter().any(|part| part == "saltern");
        let _ = path.ancestors().skip(1).take_while(is_ours).try_for_each(fs::remove_dir);
        Ok(changes)
    }
}

/// What stays the same for as long as a file keeps this content: any write moves its ctime.
/// It spares hashing half a gigabyte at every look.
fn stamp(content: Digest, file: &Metadata) -> String {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    format!("{content} {} {} {times:?}\n", file.ino(), file.size())
}

fn stamp_path(host: &Host, executable: &Path) -> PathBuf {
    host.state_dir.join("stamps").join(Digest::of(executable.as_os_str().as_encoded_bytes()).to_string())
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::PermissionsExt, sync::Arc, time::SystemTime};

    use super::*;
    use crate::{
        blobs::tests::{CONTENT, Node},
        host::NoMaster,
    };

    fn kubelet(node: &Node) -> BundleInstalled {
        let name = node.root.path().join("saltern/1.34.3/kubelet").display().to_string();
        BundleInstalled { name, blob: node.blob }
    }

    /// Returns what it changed.
    fn converge(resource: &BundleInstalled, node: &Node) -> Vec<String> {
        let changes =
            resource.apply(&node.host, &node.writer, resource.observe(&node.host).unwrap()).unwrap();
        assert_eq!(fs::read(&resource.name).unwrap(), CONTENT);
        assert_eq!(resource.observe(&node.host).unwrap(), Changes::new());
        changes.keys().cloned().collect()
    }

    #[test]
    fn a_binary_is_installed_and_removed_with_its_directories() {
        let node = Node::new([]);
        let kubelet = kubelet(&node);
        assert!(!kubelet.observe(&node.host).unwrap().is_empty());
        assert_eq!(fs::read_dir(&node.root).unwrap().count(), 0, "a preview wrote something");

        assert_eq!(converge(&kubelet, &node), ["sha256"]);
        assert!(!kubelet.remove(&node.host, &node.writer).unwrap().is_empty());
        assert!(!node.root.path().join("saltern").exists());
        assert!(kubelet.remove(&node.host, &node.writer).unwrap().is_empty());
    }

    #[test]
    fn a_binary_is_repaired_with_the_master_down() {
        let mut node = Node::new([]);
        let kubelet = kubelet(&node);
        converge(&kubelet, &node);
        node.writer = WriteAccess { supplier: Arc::new(NoMaster) };

        let touch = || File::open(&kubelet.name).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        touch();
        assert!(kubelet.observe(&node.host).unwrap().is_empty(), "a new time alone is no change");
        fs::write(&kubelet.name, CONTENT.to_ascii_uppercase()).unwrap();
        touch();
        assert_eq!(converge(&kubelet, &node), ["sha256"]);
        fs::set_permissions(&kubelet.name, fs::Permissions::from_mode(0o644)).unwrap();
        assert_eq!(converge(&kubelet, &node), ["mode"]);
        fs::remove_file(&kubelet.name).unwrap();
        assert_eq!(converge(&kubelet, &node), ["sha256"]);
    }
}
