//! What an earlier kubelet or runtime has left, and the host's own units and accounts that are in use under
//! saltern's names. None of these can be kept aside: they are data, or they are running.

use std::path::{Path, PathBuf};

use nix::unistd::User;
use saltern_model::{Expectation, Role};

use super::processes::{Process, UNITS, is_written_by_saltern};
use crate::{
    disk::entries,
    displaced::NO_HOME,
    facts::read,
    reset::{CONTAINERD_MAKES, KUBELET_MAKES, has_prefix},
    tool,
};

/// A data directory, with the names in it that are a former program's.
pub type Leftover = (PathBuf, Vec<String>);

/// The new programs would take these for their own, and a reset would delete them.
pub fn data(expected: &Expectation) -> Vec<Leftover> {
    let folders = [
        (expected.kubelet_dir(), KUBELET_MAKES),
        (
            expected.kubelet_dir().filter(|dir| *dir != USUAL_KUBELET_DIR).map(|_| USUAL_KUBELET_DIR),
            KUBELET_MAKES,
        ),
        (expected.containerd_dir(), CONTAINERD_MAKES),
    ];
    folders.into_iter().filter_map(|(folder, makes)| in_folder(Path::new(folder?), makes)).collect()
}

const USUAL_KUBELET_DIR: &str = "/var/lib/kubelet";

fn in_folder(folder: &Path, makes: &[&str]) -> Option<Leftover> {
    let is_left = |path: &&PathBuf| {
        makes.iter().any(|start| has_prefix(path, start)) && !(path.is_dir() && entries(path).is_empty())
    };
    let names: Vec<_> = entries(folder)
        .iter()
        .filter(is_left)
        .filter_map(|path| Some(path.file_name()?.display().to_string()))
        .collect();
    (!names.is_empty()).then(|| (folder.into(), names))
}

/// Drop-ins that would change saltern's units, in the folders that it leaves alone.
pub fn drop_ins(expected: &Expectation) -> Vec<PathBuf> {
    let units = ["kubelet", "containerd", "kube-proxy"].into_iter().chain(services_with_accounts(expected));
    let folders = units.flat_map(|unit| {
        ["/run", "/usr/local/lib", "/usr/lib"].map(|root| format!("{root}/systemd/system/{unit}.service.d"))
    });
    let replaces_command = |path: &PathBuf| {
        path.extension().is_some_and(|kind| kind == "conf")
            && read(path).lines().any(|line| line.starts_with("ExecStart="))
    };
    folders.flat_map(entries).filter(replaces_command).collect()
}

/// Each runs as a user of the same name.
fn services_with_accounts(expected: &Expectation) -> impl Iterator<Item = &'static str> {
    let control_plane = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
    let control_plane = control_plane.into_iter().filter(|_| expected.roles.contains(&Role::ControlPlane));
    control_plane.chain(expected.roles.contains(&Role::Etcd).then_some("etcd")).chain(["saltern-proxy"])
}

/// Each with what would free it.
pub fn names_in_use(expected: &Expectation, processes: &[Process]) -> Vec<(String, String)> {
    let units: Vec<_> = services_with_accounts(expected).map(|name| format!("{name}.service")).collect();
    let units: Vec<_> =
        units.iter().filter(|unit| !is_written_by_saltern(&Path::new(UNITS).join(unit))).collect();
    let asked = ["show", "--value", "--property=MainPID", "--"]
        .into_iter()
        .chain(units.iter().map(|unit| unit.as_str()));
    let shown =
        if units.is_empty() { String::new() } else { tool::run("systemctl", asked).unwrap_or_default() };
    let running = units.iter().zip(shown.split_whitespace()).filter_map(|(unit, id)| {
        let process = processes.iter().find(|process| process.id.to_string() == id && !process.ours)?;
        Some((format!("the host's own {unit} runs {process}"), format!("run systemctl stop {unit}")))
    });
    let accounts = services_with_accounts(expected).filter_map(|name| {
        let user = User::from_name(name).ok()?.filter(|user| user.dir != Path::new(NO_HOME))?;
        if user.uid.is_root() || !read("/etc/passwd").lines().any(|line| line.split(':').next() == Some(name))
        {
            let problem = format!("the user {name} exists, and is root or is not in /etc/passwd");
            return Some((problem, "rename it, or hide it from this host".into()));
        }
        let process =
            processes.iter().find(|process| process.user() == Some(user.uid.as_raw()) && !process.ours)?;
        Some((format!("the host's own user {name} runs {process}"), "end that program".into()))
    });
    running.chain(accounts).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_is_a_leftover_and_an_empty_folder_or_a_disks_own_is_not() {
        let folder = tempfile::tempdir().unwrap();
        ["pods", "lost+found/1"]
            .iter()
            .for_each(|name| std::fs::create_dir_all(folder.path().join(name)).unwrap());
        assert_eq!(in_folder(folder.path(), KUBELET_MAKES), None);
        std::fs::write(folder.path().join("cpu_manager_state"), "{}").unwrap();
        assert_eq!(in_folder(folder.path(), KUBELET_MAKES).unwrap().1, ["cpu_manager_state"]);
    }
}
