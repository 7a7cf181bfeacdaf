//! The archive of kubeadm's files that an adoption begins with.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use tar::{Archive, Builder, EntryType};

use crate::{
    disk,
    error::{Context, Result},
    host::{Access, replace},
    resource::etcd::directory::below,
};

const ARCHIVE: &str = "files.tar";

/// All that the built-in states may replace.
pub const PLACES: [&str; 10] = [
    "/etc/kubernetes",
    "/etc/containerd",
    "/etc/crictl.yaml",
    "/etc/systemd/system/containerd.service",
    "/etc/systemd/system/containerd.service.d",
    "/etc/systemd/system/kubelet.service",
    "/etc/systemd/system/kubelet.service.d",
    "/var/lib/kubelet/config.yaml",
    "/var/lib/kubelet/instance-config.yaml",
    "/var/lib/kubelet/kubeadm-flags.env",
];
/// kubeadm's upgrades leave copies of etcd's data there.
const LEFT_OUT: &str = "/etc/kubernetes/tmp";

/// Archives the files and links at and under these absolute paths.
pub fn make(folder: &Path, places: &[impl AsRef<Path>]) -> Result<()> {
    let fill = |file: &mut File| {
        let mut archive = Builder::new(file);
        archive.follow_symlinks(false);
        for path in places.iter().flat_map(|place| below(place.as_ref())) {
            let is_wanted = path.symlink_metadata().is_ok_and(|found| found.is_file() || found.is_symlink());
            if is_wanted && !path.starts_with(LEFT_OUT) {
                archive.append_path_with_name(&path, path.strip_prefix("/").unwrap_or(&path))?;
            }
        }
        archive.finish()
    };
    disk::make_dirs(folder, 0o700)
        .and_then(|()| replace(&folder.join(ARCHIVE), Access::mode(0o600), fill))
        .context(format_args!("copy kubeadm's files to {}", folder.display()))
}

pub fn paths(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut paths = BTreeSet::new();
    each(folder, |path, _| {
        paths.insert(path.into());
        Ok(())
    })
    .map(|()| paths)
}

/// Each file is replaced at once or, if it is as it was, not at all: pods that run may be reading it.
pub fn restore(folder: &Path) -> Result<()> {
    each(folder, |path, entry| {
        disk::make_dirs(path.parent().unwrap_or(path), 0o755)?;
        let header = entry.header();
        if header.entry_type() == EntryType::Symlink {
            let target = entry.link_name()?.unwrap_or_default();
            if fs::read_link(path).is_ok_and(|held| held == target) {
                return Ok(());
            }
            let _ = fs::remove_file(path);
            return symlink(target, path).and_then(|()| disk::sync_above(path));
        }
        let (uid, gid) = (header.uid()?.try_into().ok(), header.gid()?.try_into().ok());
        let (access, mut bytes) = (Access { mode: header.mode()? & 0o7777, uid, gid }, Vec::new());
        entry.read_to_end(&mut bytes)?;
        let has_access = |it: fs::Metadata| (it.mode() & 0o7777, Some(it.uid())) == (access.mode, access.uid);
        if path.symlink_metadata().is_ok_and(has_access) && fs::read(path)? == bytes {
            return Ok(());
        }
        replace(path, access, |file| file.write_all(&bytes))
    })
}

fn each(folder: &Path, mut visit: impl FnMut(&Path, &mut tar::Entry<File>) -> io::Result<()>) -> Result<()> {
    let file = folder.join(ARCHIVE);
    let reading = format!("read {}", file.display());
    let mut archive = Archive::new(File::open(&file).context(&reading)?);
    for entry in archive.entries().context(&reading)? {
        let mut entry = entry.context(&reading)?;
        let path = Path::new("/").join(entry.path().context(&reading)?);
        visit(&path, &mut entry).context(format_args!("put {} back", path.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn what_was_replaced_or_removed_comes_back_and_the_rest_is_not_touched() {
        let root = tempfile::tempdir().unwrap();
        let (etc, folder) = (root.path().join("etc"), root.path().join("copy"));
        let [key, manifest, same, link] = ["pki/ca.key", "etcd.yaml", "same", "link"].map(|it| etc.join(it));
        fs::create_dir_all(etc.join("pki")).unwrap();
        [&key, &manifest, &same].iter().for_each(|path| fs::write(path, "kubeadm's").unwrap());
        fs::set_permissions(&key, PermissionsExt::from_mode(0o600)).unwrap();
        symlink("same", &link).unwrap();
        make(&folder, &[&etc, &root.path().join("absent")]).unwrap();
        assert_eq!(paths(&folder).unwrap(), [&key, &manifest, &same, &link].map(Clone::clone).into());

        let inode = same.metadata().unwrap().ino();
        fs::remove_dir_all(etc.join("pki")).unwrap();
        fs::remove_file(&link).unwrap();
        [&manifest, &link].iter().for_each(|path| fs::write(path, "saltern's").unwrap());
        restore(&folder).unwrap();
        assert!([&key, &manifest].iter().all(|path| fs::read(path).unwrap() == b"kubeadm's"));
        assert_eq!(key.metadata().unwrap().mode(), 0o100600);
        assert_eq!(fs::read_link(&link).unwrap(), Path::new("same"));
        assert_eq!(same.metadata().unwrap().ino(), inode);
    }
}
