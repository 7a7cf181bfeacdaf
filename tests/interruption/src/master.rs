//! The real master, on loopback, with its store on the first host's disk.

use std::{
    fs::File,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Result, ensure};
use saltern_api::{Call, Client, Request};
use saltern_master::{Listening, Settings};
use saltern_model::{
    Digest, Report,
    bundle::{Blob, Manifest},
};
use saltern_pillar::{config, node::placeholder};
use saltern_setup::{Host as _, paths};
use saltern_wire::job::{Event, Status};
use serde::de::DeserializeOwned;

use crate::{host::Host, mark};

/// Outside the disks, which are copied.
pub const SOCKET: &str = "./admin.sock";

/// Starts it, unless it runs. Returns where it listens.
pub fn start() -> Result<SocketAddr, saltern_master::Error> {
    static RUNNING: OnceLock<SocketAddr> = OnceLock::new();
    if let Some(address) = RUNNING.get() {
        return Ok(*address);
    }
    mark("the cluster's keys are made");
    let listening = Listening::open(Settings {
        state_dir: Host::FIRST.path(paths::MASTER_STATE),
        config_dir: Host::FIRST.path(paths::CONFIG_DIR),
        admin_socket: SOCKET.into(),
        listen: ([127, 0, 0, 1], 0).into(),
        identity: || None,
    })?;
    let address = listening.address();
    tokio::spawn(listening.serve(std::future::pending()));
    Ok(*RUNNING.get_or_init(|| address))
}

async fn call(request: Request) -> Result<Client> {
    Ok(Client::call(Path::new(SOCKET), &Call { user: "root".into(), request }).await?)
}

pub async fn ask<T: DeserializeOwned>(request: Request) -> Result<T> {
    Ok(call(request).await?.receive().await?)
}

/// The reports of a job that succeeds.
pub async fn run_job(request: Request) -> Result<Vec<Report>> {
    let (mut client, mut reports, mut failures) = (call(request).await?, Vec::new(), Vec::new());
    loop {
        match client.receive().await? {
            Event::Report { report, .. } => reports.push(report),
            Event::Step { step, .. } if step.status == Status::Failed => failures.push(step.detail),
            Event::Ended { succeeded } => {
                ensure!(succeeded, "the job failed: {}", failures.join("\n"));
                return Ok(reports);
            }
            _ => {}
        }
    }
}

/// Writes a bundle for this config, in which each program holds its own name.
pub fn bundle(text: &str) -> Result<PathBuf> {
    let manifest = placeholder::manifest(&config::parse("cluster.yaml", text)?.config);
    let mut manifest = Manifest { arch: "amd64".into(), ..manifest };
    manifest.versions.values_mut().for_each(|version| *version = "1.34.3".into());
    let images = manifest.images.iter_mut().map(|(name, image)| (name, &mut image.blob));
    let mut files = Vec::new();
    for (name, blob) in manifest.binaries.iter_mut().chain(images) {
        let packed = zstd::bulk::compress(name.as_bytes(), 1)?;
        let (size, packed_size) = (name.len() as u64, packed.len() as u64);
        *blob = Blob { packed: Digest::of(&packed), packed_size, digest: Digest::of(name), size };
        files.push((format!("blobs/{}", blob.packed), packed));
    }
    files.insert(0, ("manifest.json".into(), serde_json::to_vec(&manifest)?));

    let mut bundle = tar::Builder::new(File::create("bundle.tar")?);
    for (path, bytes) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        bundle.append_data(&mut header, path, &bytes[..])?;
    }
    bundle.finish()?;
    Ok("bundle.tar".into())
}
