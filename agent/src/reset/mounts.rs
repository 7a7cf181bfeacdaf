//! Unmounting, and deleting that never reaches through a mount: behind one is somebody's volume.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    mount::{MntFlags, umount2},
};

/// Leaves `folder` itself mounted: that would be the operator's disk.
pub fn unmount_beneath(folder: &Path) -> Vec<String> {
    match mounts_beneath(folder) {
        Ok(mounts) => mounts.iter().rev().filter_map(|mount| unmount(mount)).collect(),
        Err(error) => vec![format!("cannot list the mounts under {}: {error}", folder.display())],
    }
}

/// Detaches, which a busy volume cannot refuse. What is not mounted is no problem.
pub fn unmount(path: &Path) -> Option<String> {
    match umount2(path, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
        Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => None,
        Err(error) => Some(format!("cannot unmount {}: {}", path.display(), error.desc())),
    }
}

/// Deletes a file or folder, or gives the reason why not. Nothing is deleted while anything is mounted
/// inside. A folder that is a mount point or a link to one elsewhere is emptied and stays.
pub fn remove_tree(path: &Path) -> Option<String> {
    let remove = || {
        if !path.is_dir() {
            return fs::remove_file(path);
        }
        if let Some(mount) = mounts_beneath(path)?.first() {
            return Err(io::Error::other(format!(
                "{} is still mounted; unmount it and reset again",
                mount.display()
            )));
        }
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())
            } else {
                fs::remove_file(entry.path())
            }?;
        }
        fs::remove_dir(path).or_else(|error| match error.kind() {
            io::ErrorKind::ResourceBusy | io::ErrorKind::NotADirectory => Ok(()),
            _ => Err(error),
        })
    };
    let error = remove().err().filter(|error| error.kind() != io::ErrorKind::NotFound)?;
    Some(format!("cannot remove {}: {error}", path.display()))
}

/// Parents come before what is mounted on them.
fn mounts_beneath(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let folder = match fs::canonicalize(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        resolved => resolved?,
    };
    if folder.parent().is_none() {
        return Err(io::Error::other("it is the root folder"));
    }
    Ok(beneath(&fs::read("/proc/self/mountinfo").map_err(io::Error::other)?, &folder))
}

fn beneath(mountinfo: &[u8], folder: &Path) -> Vec<PathBuf> {
    let points =
        mountinfo.split(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    let mut points: Vec<_> =
        points.map(unescape).filter(|point| point.starts_with(folder) && point != folder).collect();
    points.sort();
    points
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mounts_strictly_inside_the_folder_count() {
        let mountinfo =
            b"1 0 8:1 / /data/my\\040kubelet rw\n2 1 0:5 / /data/my\\040kubelet/pods/a\\134b rw\n\
                          3 0 8:2 / /data/my\\040kubelet-old/x rw\n";
        assert_eq!(
            beneath(mountinfo, Path::new("/data/my kubelet")),
            [Path::new("/data/my kubelet/pods/a\\b")]
        );
    }

    #[test]
    fn links_out_of_the_tree_are_not_followed() {
        let (outside, tree) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(outside.path().join("precious"), "").unwrap();
        std::os::unix::fs::symlink(outside.path(), tree.path().join("volume")).unwrap();
        assert_eq!(remove_tree(tree.path()), None);
        assert_eq!(remove_tree(tree.path()), None);
        assert!(!tree.path().exists() && outside.path().join("precious").exists());
    }
}
