//! Tries, in each folder that a node uses, what the node will do there. Nothing of it stays.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown, symlink},
        net::UnixListener,
    },
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use nix::{
    mount::{MsFlags, mount, umount},
    sched::{CloneFlags, unshare},
    sys::statvfs::statvfs,
    unistd::geteuid,
};
use saltern_model::{Expectation, Role};

use super::{on_own_thread, processes::HOME};
use crate::tool;

/// Stands for the accounts that do not exist yet.
const OTHER_USER: u32 = 65534;
const PROGRAMS: &str = "/usr/local/bin";
/// systemd makes a folder in each for every unit with a sandbox.
const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Write,
    /// Owners, modes, links and locks.
    Attributes,
    Execute,
    /// Get there as a component's user, in its unit's sandbox.
    Reach,
    MountOverlay,
    MountVolume,
    /// Change a file that is there already.
    Edit,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    Failed { operation: Operation, error: String },
    Space { free_mib: u64, needed_mib: u64 },
    Inodes { free: u64 },
}

pub struct Folder<'a> {
    pub path: &'a str,
    pub needed_mib: u64,
    pub operations: &'a [Operation],
}

fn folders(expected: &Expectation) -> Vec<Folder<'_>> {
    use Operation::{Execute, MountOverlay, MountVolume, Reach};
    let folder = |path, needed_mib, operations| Folder { path, needed_mib, operations };
    let mut all = vec![
        folder(HOME, 2048, &[Execute, Reach]),
        folder("/var/lib/saltern", 2048, &[]),
        folder(PROGRAMS, 128, &[Execute, Reach]),
        folder("/opt/cni/bin", 32, &[Execute]),
        folder("/run/containerd", 8, &[]),
    ];
    all.extend(expected.etcd_dir().map(|path| folder(path, 2048, &[Reach])));
    all.extend(expected.containerd_dir().map(|path| folder(path, 2048, &[MountOverlay])));
    all.extend(expected.kubelet_dir().map(|path| folder(path, 2048, &[MountVolume])));
    all.extend(
        ["/etc/saltern", "/etc/kubernetes", "/etc/kubernetes/pki"].map(|path| folder(path, 0, &[Reach])),
    );
    let plain = "/etc /etc/containerd /etc/cni/net.d /etc/systemd/system /etc/systemd/network /etc/sysctl.d \
        /etc/modules-load.d /etc/systemd/system/multi-user.target.wants /var/lib/kubelet /var/lib/cni \
        /var/log/pods /var/log/containers /run/cni /run/netns";
    all.extend(TEMPORARY.map(|path| folder(path, 0, &[])));
    all.extend(plain.split_whitespace().map(|path| folder(path, 0, &[])));
    all.extend(
        expected.roles.contains(&Role::ControlPlane).then(|| folder("/var/log/kube-apiserver", 0, &[])),
    );
    all
}

/// Files that are changed or moved aside, if the host has them. One may be immutable, or a mount.
fn files(expected: &Expectation) -> impl Iterator<Item = &'static str> {
    let always = "/etc/passwd /etc/group /etc/shadow /etc/containerd/config.toml /var/lib/kubelet/config.yaml \
        /opt/cni/bin/bridge /opt/cni/bin/host-local /opt/cni/bin/loopback /opt/cni/bin/portmap /usr/local/bin/ctr \
        /proc/sys/net/ipv4/ip_forward";
    let has_swap = crate::facts::read("/etc/fstab").split_whitespace().any(|word| word == "swap");
    let sometimes = [expected.names_api.then_some("/etc/hosts"), has_swap.then_some("/etc/fstab")];
    always.split_whitespace().chain(sometimes.into_iter().flatten())
}

/// `is_installed`: saltern already takes up most of its share of the disk.
pub fn try_all(expected: &Expectation, is_installed: bool) -> Vec<(String, Fault)> {
    let mut folders = folders(expected);
    folders.iter_mut().filter(|_| is_installed).for_each(|folder| folder.needed_mib /= 4);
    let mut faults = try_folders(&folders);
    let is_named = |file: &str, faults: &[(String, Fault)]| {
        faults.iter().any(|(path, _)| Path::new(file).starts_with(path))
    };
    for file in files(expected) {
        let error = File::options().append(true).open(file).err();
        let is_fault = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
        };
        if let Some(error) = error.filter(|error| is_fault(error) && !is_named(file, &faults)) {
            faults.push((file.into(), failed(Operation::Edit, error)));
        }
    }
    faults
}

/// A fault that many folders of one file system share is given for the first.
pub fn try_folders(folders: &[Folder]) -> Vec<(String, Fault)> {
    let (mut faults, mut seen, mut to_reach) = (Vec::new(), Vec::new(), Vec::new());
    for (number, folder) in folders.iter().enumerate() {
        let path = Path::new(folder.path);
        let nearest = path.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(path);
        let scratch = Scratch(nearest.join(format!(".saltern-preflight-{number}")));
        match lacks_room(nearest, folder.needed_mib).or_else(|| scratch.try_out(folder.operations).err()) {
            Some(fault) => {
                let error =
                    if let Fault::Failed { error, .. } = &fault { error.clone() } else { String::new() };
                let key = (fs::metadata(nearest).map(|found| found.dev()).ok(), error);
                if !seen.contains(&key) {
                    seen.push(key);
                    faults.push((folder.path.to_owned(), fault));
                }
            }
            // saltern sets the mode of its own folders, but not of those above them.
            None if folder.operations.contains(&Operation::Reach) => {
                let is_reached =
                    |it: &&Folder| it.path != PROGRAMS && it.operations.contains(&Operation::Reach);
                let own = folders.iter().filter(is_reached).map(|it| Path::new(it.path));
                let topmost = own.filter(|own| nearest.starts_with(own)).min();
                to_reach.push((
                    folder.path,
                    topmost.map_or_else(|| scratch.0.clone(), PathBuf::from),
                    scratch,
                ));
            }
            None => {}
        }
    }
    let has_sandbox = faults.iter().all(|(path, _)| !TEMPORARY.contains(&path.as_str()));
    if has_sandbox && !to_reach.is_empty() && reach(to_reach.iter().map(|(_, target, _)| target)).is_err() {
        let unreached = to_reach.iter().filter_map(|(path, target, _)| Some((path, reach([target]).err()?)));
        faults.extend(unreached.map(|(path, error)| (path.to_string(), failed(Operation::Reach, error))));
    }
    faults
}

fn failed(operation: Operation, error: io::Error) -> Fault {
    Fault::Failed { operation, error: error.to_string() }
}

fn lacks_room(folder: &Path, needed_mib: u64) -> Option<Fault> {
    /// For each MiB: images are made of small files.
    const INODES: u64 = 4;
    let status = statvfs(folder).ok()?;
    let (free_mib, free) =
        (status.blocks_available().saturating_mul(status.fragment_size()) >> 20, status.files_available());
    if status.flags().contains(nix::sys::statvfs::FsFlags::ST_RDONLY) {
        None
    } else if free_mib < needed_mib {
        Some(Fault::Space { free_mib, needed_mib })
    } else {
        // Some file systems have no fixed number.
        (status.files() > 0 && free < needed_mib * INODES).then_some(Fault::Inodes { free })
    }
}

/// Has systemd look for the paths as it will run the components.
fn reach<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> io::Result<()> {
    let user = format!("User={OTHER_USER}");
    let sandbox = [
        &user,
        "Type=oneshot",
        "ProtectSystem=strict",
        "ProtectHome=yes",
        "PrivateTmp=yes",
        "PrivateDevices=yes",
    ];
    let mut arguments: Vec<_> = sandbox.map(|setting| format!("--property={setting}")).into();
    arguments.extend(
        ["--quiet", "--collect", "--property=StandardOutput=null", "--", "stat", "-L", "--"]
            .map(String::from),
    );
    let paths: BTreeSet<_> =
        paths.into_iter().map(|path| path.display().to_string().replace('$', "$$")).collect();
    arguments.extend(paths);
    tool::run("systemd-run", arguments).map(drop).map_err(|_| io::Error::other("a unit that tried it failed"))
}

/// A folder for the trials. Its name is fixed, so that one that a kill left goes the next time.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Scratch {
    fn try_out(&self, more: &[Operation]) -> Result<(), Fault> {
        [Operation::Write, Operation::Attributes].iter().chain(more).try_for_each(|&operation| {
            let tried = match operation {
                Operation::Write => self.write(),
                Operation::Attributes => self.set_attributes(),
                Operation::Execute => self.execute(),
                Operation::MountOverlay => self.with_own_mounts(mount_overlay),
                Operation::MountVolume => self.with_own_mounts(mount_volume),
                Operation::Reach | Operation::Edit => Ok(()),
            };
            tried.map_err(|error| failed(operation, error))
        })
    }

    fn file(&self) -> PathBuf {
        self.0.join("file")
    }

    fn write(&self) -> io::Result<()> {
        let _ = fs::remove_dir_all(&self.0);
        fs::create_dir(&self.0)?;
        let draft = self.0.join("draft");
        File::create_new(&draft)?.write_all(format!("#!/bin/sh\n{}", "\n".repeat(16 * 1024)).as_bytes())?;
        fs::rename(draft, self.file())
    }

    fn set_attributes(&self) -> io::Result<()> {
        let (file, owner) = (self.file(), if geteuid().is_root() { OTHER_USER } else { geteuid().as_raw() });
        File::open(&file)?.lock()?;
        symlink("file", self.0.join("link"))?;
        chown(&file, Some(owner), None)?;
        fs::set_permissions(&file, PermissionsExt::from_mode(0o500))?;
        let found = fs::metadata(&file)?;
        match (found.uid(), found.mode() & 0o777) == (owner, 0o500) {
            true => Ok(()),
            false => Err(io::Error::other("they are ignored")),
        }
    }

    fn execute(&self) -> io::Result<()> {
        loop {
            match Command::new(self.file()).status() {
                // Another thread's child has inherited it, open for writing, and is about to let go.
                Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                ran => return ran.map(drop),
            }
        }
    }

    /// Runs `work` in this folder, with mounts and a working directory that only its thread has.
    fn with_own_mounts(&self, work: fn() -> io::Result<()>) -> io::Result<()> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_FS)?;
            mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
            env::set_current_dir(&self.0)?;
            ["lower", "upper", "work", "mounted"].into_iter().try_for_each(fs::create_dir)?;
            work()
        })
    }
}

const NONE: Option<&str> = None;

/// As containerd does for each container.
fn mount_overlay() -> io::Result<()> {
    fs::write("lower/file", "")?;
    // Without `volatile`, unmounting waits for all that the file system has yet to write.
    let options = "lowerdir=lower,upperdir=upper,workdir=work,volatile";
    mount(Some("overlay"), "mounted", Some("overlay"), MsFlags::empty(), Some(options))?;
    let used = fs::write("mounted/file", "changed").and_then(|()| fs::remove_file("mounted/file"));
    umount("mounted")?;
    used
}

/// As the kubelet does for its sockets and for pods' volumes.
fn mount_volume() -> io::Result<()> {
    UnixListener::bind("socket")?;
    mount(Some("lower"), "mounted", NONE, MsFlags::MS_BIND, NONE)?;
    umount("mounted")?;
    mount(Some("tmpfs"), "mounted", Some("tmpfs"), MsFlags::empty(), NONE)?;
    Ok(umount("mounted")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(path: &Path, needed_mib: u64) -> Vec<Fault> {
        let folder = Folder { path: path.to_str().unwrap(), needed_mib, operations: &[Operation::Execute] };
        try_folders(&[folder]).into_iter().map(|(_, fault)| fault).collect()
    }

    #[test]
    fn a_folder_that_is_not_there_is_tried_in_the_one_above_and_nothing_stays() {
        let above = tempfile::tempdir().unwrap();
        fs::create_dir(above.path().join(".saltern-preflight-0")).unwrap();
        assert_eq!(faults(&above.path().join("a/b"), 1), []);
        assert_eq!(fs::read_dir(&above).unwrap().count(), 0);
    }

    #[test]
    fn a_file_or_a_dead_link_on_the_way_and_a_lack_of_room_are_faults() {
        let above = tempfile::tempdir().unwrap();
        fs::write(above.path().join("file"), "").unwrap();
        symlink("nowhere", above.path().join("link")).unwrap();
        for name in ["file", "file/below", "link/below"] {
            let found = faults(&above.path().join(name), 0);
            assert!(matches!(found[..], [Fault::Failed { operation: Operation::Write, .. }]), "{found:?}");
        }
        assert!(matches!(faults(above.path(), 1 << 40)[..], [Fault::Space { .. }]));
    }
}
