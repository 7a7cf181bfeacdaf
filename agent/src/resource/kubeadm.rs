//! `kubeadm.*`: what an adoption takes away.

use std::{
    fs,
    io::ErrorKind,
    net::TcpStream,
    path::{Path, PathBuf},
    time::Duration,
};

use saltern_model::{
    Changes,
    action::{
        cluster::{KubeadmRetired, KubeadmStopped},
        unit_name,
    },
};

use super::{Resource, Setting, change};
use crate::{
    disk, displaced,
    error::{Context, Failure, Result},
    home::{Document, Home},
    host::{Host, WriteAccess},
    kubeadm::Adoption,
    wait::PollDelay,
};

/// A kubelet kills a static pod after 30 s, and looks for its manifest every 20 s.
const ENDING: Duration = Duration::from_secs(90);
/// Under the folder of the state.
const CA_KEYS: [&str; 3] = ["pki/ca.key", "pki/front-proxy-ca.key", "pki/etcd/ca.key"];

pub struct Stopped<'a>(pub KubeadmStopped, pub Setting<'a>);

impl Stopped<'_> {
    fn holds_address(&self) -> Result<bool> {
        let is_open = TcpStream::connect_timeout(&self.0.address, Duration::from_secs(1)).is_ok();
        Ok(is_open && self.1.shared.systemd.activity(&unit_name(&self.0.unit))?.is_stopped())
    }
}

impl Resource for Stopped<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let is_there = self.0.name.exists() || self.holds_address()?;
        Ok(if is_there { change("static pod", "stopped") } else { Changes::new() })
    }

    /// A cancellation does not end the wait: the node would be left with neither the pod nor the unit.
    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        delete(&self.0.name)?;
        let (began, mut delay) = (std::time::Instant::now(), PollDelay::up_to(250));
        while self.holds_address()? {
            if began.elapsed() > ENDING {
                let KubeadmStopped { name, address, .. } = &self.0;
                return Err(Failure::Failed(format!(
                    "{address} is still taken, though {} is gone: look for another copy of that file beside it",
                    name.display()
                )));
            }
            delay.pause();
        }
        Ok(found)
    }
}

impl Resource for KubeadmRetired {
    fn observe(&self, host: &Host) -> Result<Changes> {
        let keys = ca_keys(&self.name).filter(|key| key.exists());
        let mut changes: Changes = keys.map(|key| (key.display().to_string(), "removed".into())).collect();
        if host.state_dir.join(Adoption::FILE).exists() {
            changes.extend(change("adoption", "finished"));
        }
        Ok(changes)
    }

    /// What kubeadm had is in the adoption's copy. Given back one day, it would be old keys in a new place.
    fn apply(&self, host: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        let is_kubeadms = |path: &Path| path.starts_with(&self.name) || path.starts_with("/var/lib/kubelet");
        displaced::discard(&Home(host.state_dir.clone()), is_kubeadms)?;
        ca_keys(&self.name).try_for_each(|key| delete(&key))?;
        delete(&host.state_dir.join(Adoption::FILE)).map(|()| found)
    }
}

fn ca_keys(folder: &Path) -> impl Iterator<Item = PathBuf> {
    CA_KEYS.into_iter().map(|key| folder.join(key))
}

fn delete(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => {
            removed.and_then(|()| disk::sync_above(path)).context(format_args!("remove {}", path.display()))
        }
    }
}
