//! Listening and dialling in a test pod's network namespace, so that its image needs no tools.

mod echo;

use std::{fs::File, path::PathBuf, time::Duration};

use futures::future::join_all;
use nix::sched::{CloneFlags, setns};
use saltern_wire::dial::{Dial, ECHO_PORT, Miss};
use tokio::sync::oneshot;

use super::{blocking, resolve};
use crate::{
    disk::entries,
    error::{Context, Failure, Result},
    facts::read,
    netlink::Netlink,
};

/// Longer than any test. It ends a listener whose pod nobody has deleted.
const LIFETIME: Duration = Duration::from_secs(300);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Has the pod send back what it gets, for as long as it runs. It is no error if it does so already.
pub async fn listen(uid: String) -> Result<()> {
    let process = blocking(move || find(&uid)).await?;
    let (listening, is_listening) = oneshot::channel();
    let serving = inside(Some(process.clone()), async move || {
        let Some(server) = echo::Server::bind(ECHO_PORT).context("listen in the test pod")? else {
            return Ok(());
        };
        let _ = listening.send(());
        let pod_ends = async {
            while process.exists() {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::select! {
            () = server.serve() => {}
            _ = tokio::time::timeout(LIFETIME, pod_ends) => {}
        }
        Ok(())
    });
    tokio::select! {
        Ok(()) = is_listening => Ok(()),
        ended = serving => ended,
    }
}

/// All at once: from the pod, or else from the host.
pub async fn dial(uid: Option<String>, dials: Vec<Dial>, timeout: Duration) -> Result<Vec<Option<Miss>>> {
    let process = blocking(move || uid.as_deref().map(find).transpose()).await?;
    inside(process, async move || {
        let links = Netlink::open().and_then(|netlink| netlink.links()).context("list the interfaces")?;
        let mtu = links.iter().filter(|link| link.up && !link.loopback).map(|link| link.mtu).min();
        let each = dials.into_iter().map(|dial| one(dial, mtu.unwrap_or(1500), timeout.min(LONGEST_TIMEOUT)));
        Ok(join_all(each).await.into_iter().map(|result| result.err()).collect())
    })
    .await
}

async fn one(dial: Dial, mtu: u32, timeout: Duration) -> std::result::Result<(), Miss> {
    match dial {
        Dial::Connect(to) => echo::connect(to, timeout).await.map(drop),
        Dial::Echo(to) => echo::over_tcp(to, timeout).await,
        Dial::FullSize(to) => {
            echo::over_tcp(to, timeout).await?;
            echo::over_udp(to, mtu, timeout).await
        }
        Dial::Resolve { server, name, expected } => {
            match resolve::at(server, &name, expected.is_ipv6()).await {
                Ok(found) if found.contains(&expected) => Ok(()),
                Ok(found) => Err(Miss::WrongAnswer(found)),
                Err(_) => Err(Miss::Silence),
            }
        }
    }
}

/// A namespace belongs to a thread, so the work gets one that nothing else ever runs on. It goes on even if
/// the result is not waited for.
async fn inside<T: Send + 'static>(
    process: Option<PathBuf>,
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let run = move || {
        if let Some(process) = process {
            let namespace = File::open(process.join("ns/net")).context("open the test pod's network")?;
            setns(namespace, CloneFlags::CLONE_NEWNET).context("enter the test pod's network")?;
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.context("start a runtime")?.block_on(work())
    };
    let (send, result) = oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(send.send(run()))).context("start a thread")?;
    result.await.context("finish in the test pod")?
}

/// The folder in `/proc` of the pod's oldest process. That is its sandbox's, which lasts as long as it does.
fn find(uid: &str) -> Result<PathBuf> {
    let own = std::fs::read_link("/proc/self/ns/net").ok();
    let started = |process: &PathBuf| {
        read(process.join("stat")).rsplit_once(')')?.1.split_whitespace().nth(19)?.parse::<u64>().ok()
    };
    entries("/proc")
        .into_iter()
        .filter(|process| is_of_pod(&read(process.join("cgroup")), uid))
        .filter(|process| std::fs::read_link(process.join("ns/net")).is_ok_and(|it| Some(it) != own))
        .filter_map(|process| Some((started(&process)?, process)))
        .min()
        .map(|(_, process)| process)
        .ok_or_else(|| Failure::Failed("the test pod has no process on its node".into()))
}

/// The systemd driver writes a uid's dashes as underscores.
fn is_of_pod(cgroups: &str, uid: &str) -> bool {
    let names = [format!("/pod{uid}/"), format!("-pod{}.slice/", uid.replace('-', "_"))];
    names.iter().any(|name| cgroups.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_found_by_its_whole_uid_under_either_cgroup_driver() {
        let systemd =
            "0::/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod12_ab.slice/cri-1.scope";
        for cgroups in [systemd, "4:memory:/kubepods/besteffort/pod12-ab/f00"] {
            assert!(is_of_pod(cgroups, "12-ab"));
            assert!(!is_of_pod(cgroups, "12") && !is_of_pod(cgroups, ""));
        }
    }
}
