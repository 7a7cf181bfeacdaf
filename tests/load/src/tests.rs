//! The same measurements in small, on a master in this process. It has no control plane, so it dials nothing.

use std::{
    fs::File,
    net::{SocketAddr, UdpSocket},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use saltern_api::{Proposal, Request};
use saltern_master::{Listening, Settings};
use saltern_model::{Digest, bundle::Blob};
use saltern_pillar::{config, node::placeholder};
use tokio::runtime::Runtime;

use crate::{
    agent,
    fleet::Fleet,
    master::{Admin, PATIENCE, Process},
    measure::Bench,
};

const CONFIG: &str = "networks: {controlPlane: 198.18.0.0/15}\nnodes: {load0: {roles: [master, worker]}}";

/// A master on a runtime of its own, whose end is as sudden as a crash.
struct Inside {
    settings: Settings,
    runtime: Option<Runtime>,
}

impl Inside {
    fn start(&mut self) -> Result<()> {
        let runtime = self.runtime.insert(Runtime::new()?);
        let listening = {
            let _inside = runtime.enter();
            Listening::open(self.settings.clone())?
        };
        self.settings.listen = listening.address();
        runtime.spawn(listening.serve(std::future::pending()));
        Ok(())
    }

    fn stop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Process for Inside {
    fn crash(&mut self) -> Result<()> {
        self.stop();
        let began = Instant::now();
        while UdpSocket::bind(self.settings.listen).is_err() {
            ensure!(began.elapsed() < PATIENCE, "the port is still taken");
            thread::sleep(Duration::from_millis(5));
        }
        self.start()
    }

    fn id(&self) -> Result<u32> {
        Ok(std::process::id())
    }
}

/// A bundle whose files are all empty.
fn write_bundle(path: &Path, arch: &str) -> Result<()> {
    let mut manifest = placeholder::manifest(&config::parse("cluster.yaml", CONFIG).unwrap().config);
    let empty = Blob { packed: Digest::of(""), packed_size: 0, digest: Digest::of(""), size: 0 };
    manifest.arch = arch.into();
    manifest.versions.values_mut().for_each(|version| *version = "1.34.3".into());
    let images = manifest.images.values_mut().map(|image| &mut image.blob);
    manifest.binaries.values_mut().chain(images).for_each(|blob| *blob = empty);
    let mut tar = tar::Builder::new(File::create(path)?);
    let files = [
        ("manifest.json".into(), serde_json::to_vec(&manifest)?),
        (format!("blobs/{}", empty.packed), vec![]),
    ];
    for (name, bytes) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, &bytes[..])?;
    }
    Ok(tar.finish()?)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_outlives_a_crash_and_one_stuck_agent_holds_up_no_one() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let path = |name| directory.path().join(name);
    let (listen, identity) = (SocketAddr::from(([127, 0, 0, 1], 0)), || None);
    let settings = Settings {
        state_dir: path("state"),
        config_dir: path("config"),
        admin_socket: path("socket"),
        listen,
        identity,
    };
    saltern_master::initialize(&settings.state_dir)?;
    let mut master = Inside { settings, runtime: None };
    master.start()?;

    let (admin, facts) = (Admin { socket: path("socket"), config_dir: path("config") }, agent::facts(0)?);
    write_bundle(&path("bundle"), &facts.arch)?;
    let proposal = Proposal {
        file: "cluster.yaml".into(),
        text: CONFIG.into(),
        bundle: Some(path("bundle")),
        ..Proposal::default()
    };
    let name = "load0".parse()?;
    let token: String = admin.ask(Request::Found { proposal, name, facts: facts.into() }).await?;
    let address = master.settings.listen;
    let fleet = Fleet::build(&admin, Box::new(move |_| address), 8, Some(token.parse()?)).await?;

    let mut bench = Bench::new(admin, master, fleet);
    bench.settle().await?;
    bench.soak(1).await?;
    bench.recover().await?;
    bench.change_with_one_stuck().await?;
    bench.join(1).await?;
    bench.take_stock().await?;
    let figures = &bench.figures;
    assert!(figures.recovery_peer_bytes < 50.0, "no agent was sent a peer that it had: {figures:?}");
    assert!(figures.join_peer_bytes < 500.0, "only the newcomer was sent the whole table: {figures:?}");
    assert_eq!(figures.jobs_kept, 8 + 3 + 2);
    Ok(())
}
