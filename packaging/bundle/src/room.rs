use std::{io, path::Path};

use nix::sys::statvfs::statvfs;

/// With less of its disk free, a kubelet evicts pods by default.
const EVICTION_PERCENT: u64 = 15;

/// Refuses to take so much of the disk under `path` that its node would suffer.
pub fn require_room(path: &Path, bytes: u64) -> io::Result<()> {
    let disk = statvfs(path)?;
    let [free, size] =
        [disk.blocks_available(), disk.blocks()].map(|blocks| product(blocks, disk.fragment_size()));
    let spare = spare(free, size);
    if bytes <= spare {
        return Ok(());
    }
    let (path, [bytes, spare]) = (path.display(), [bytes, spare].map(|bytes| bytes >> 20));
    let message =
        format!("it needs {bytes} MiB in {path}, which can spare {spare} MiB before the disk is nearly full");
    Err(io::Error::new(io::ErrorKind::StorageFull, message))
}

/// The widths of statvfs' numbers differ from system to system.
fn product(blocks: impl Into<u64>, size: impl Into<u64>) -> u64 {
    blocks.into() * size.into()
}

/// A disk that is past the default already has another threshold, or nothing left to lose but its space.
fn spare(free: u64, size: u64) -> u64 {
    free.checked_sub(size / 100 * EVICTION_PERCENT).unwrap_or(free / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_ends_where_a_kubelet_would_begin_to_evict() {
        assert_eq!([spare(400, 1000), spare(150, 1000), spare(100, 1000)], [250, 0, 50]);
        assert!(require_room(Path::new("/"), u64::MAX).is_err());
    }
}
