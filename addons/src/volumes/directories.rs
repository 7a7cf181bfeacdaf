//! A node's volumes on its disk.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use nix::sys::statvfs::statvfs;
use saltern_agent::{
    addons::{STATE, VOLUME_ROOTS},
    disk::{make_dirs, sync_above},
    reset::remove_tree,
};
use saltern_model::volumes::{MARKER, NAME_PREFIX};

use super::objects::{Answer, DATA, bytes};

/// For `saltern reset`, which names the volumes also after the config has moved on.
pub fn remember(root: &Path) -> io::Result<()> {
    let mut list =
        fs::File::options().read(true).append(true).create(true).open(Path::new(STATE).join(VOLUME_ROOTS))?;
    list.lock()?;
    if io::read_to_string(&list)?.lines().all(|known| Path::new(known) != root) {
        writeln!(list, "{}", root.display()).and_then(|()| list.sync_all())?;
    }
    Ok(())
}

/// `size` is a quantity.
pub fn make(root: &Path, name: &str, size: &str) -> Answer {
    let path = root.join(name);
    let made = || {
        make_dirs(root, 0o755)?;
        let status = statvfs(root)?;
        let free = status.blocks_available() as f64 * status.fragment_size() as f64;
        if bytes(size).is_none_or(|size| size > free) {
            let free = free / f64::from(1 << 30);
            return Err(io::Error::other(format!("the claim is for {size}, and only {free:.1}Gi is free")));
        }
        fs::write(
            root.join(MARKER),
            "saltern deletes a volume here when its claim is deleted, if its policy is Delete.\n",
        )?;
        fs::create_dir_all(path.join(DATA))?;
        fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        fs::set_permissions(path.join(DATA), Permissions::from_mode(0o777))?;
        sync_above(&path.join(DATA)).and(sync_above(&path))
    };
    made().map_or_else(
        |error| Answer::Refused(format!("in {}: {error}", root.display())),
        |()| Answer::Made(path.join(DATA)),
    )
}

/// Deletes only what `make` made, whatever path a PersistentVolume has. The root may have moved since.
pub fn delete(name: &str, data: &Path) -> Answer {
    let Some(path) = own_directory(name, data) else {
        return Answer::Refused(format!(
            "saltern did not make {}, or its disk is not mounted",
            data.display()
        ));
    };
    remove_tree(&path).map_or(Answer::Deleted, Answer::Refused)
}

fn own_directory(name: &str, data: &Path) -> Option<PathBuf> {
    let path = data
        .parent()
        .filter(|_| data.ends_with(Path::new(name).join(DATA)) && name.starts_with(NAME_PREFIX))?;
    path.parent()?.join(MARKER).is_file().then(|| path.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_made_only_where_it_fits_and_only_a_volume_is_deleted() {
        let host = tempfile::tempdir().unwrap();
        let (root, foreign) = (host.path().join("volumes"), host.path().join("pvc-1/data"));
        assert!(matches!(make(&root, "pvc-1", "1Ei"), Answer::Refused(why) if why.contains("is free")));
        assert!(!root.join("pvc-1").exists());
        let Answer::Made(data) = make(&root, "pvc-1", "1Ki") else { panic!() };
        fs::write(data.join("file"), "kept").unwrap();
        assert_eq!(make(&root, "pvc-1", "1Ki"), Answer::Made(data.clone()));

        fs::create_dir_all(&foreign).unwrap();
        for (name, path) in [("pvc-1", &foreign), ("pvc-2", &data), ("pvc-1", &root)] {
            assert!(matches!(delete(name, path), Answer::Refused(_)));
        }
        assert!(foreign.exists() && data.join("file").exists());
        assert_eq!([delete("pvc-1", &data), delete("pvc-1", &data)], [Answer::Deleted, Answer::Deleted]);
        assert!(!root.join("pvc-1").exists());
    }
}
