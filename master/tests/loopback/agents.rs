//! The real agent, before masters that are not what they seem.

use std::{net::SocketAddr, path::Path};

use quinn::{Connection, Endpoint};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use saltern_agent::{
    daemon::Daemon,
    enroll::{self, Candidate},
    home::{Enrollment, Home, Kept, Key},
};
use saltern_model::{Digest, Generation, Plan, Secret, State};
use saltern_wire::{
    Error, frame,
    protocol::{Mode, Order, PeerUpdate, Reply, Request, Running, Scope},
    quic::{self, Credentials, MASTER_NAME},
};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::{
    fixture::{Cluster, Machine, PATIENCE, name, terms},
    refused,
};

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn leaf(ca: &CertifiedIssuer<KeyPair>, key: &KeyPair) -> String {
    CertificateParams::new([MASTER_NAME.to_owned()]).unwrap().signed_by(key, ca).unwrap().pem()
}

/// A server that shows `ca` after its leaf, whether or not that signed it.
fn listen(leaf: &str, key: &KeyPair, ca: &str) -> Endpoint {
    let credentials = Credentials { chain: &format!("{leaf}{ca}"), key: &key.serialize_pem() };
    quic::listen(([127, 0, 0, 1], 0).into(), ca, credentials, &[0; 32], 1).unwrap()
}

fn enrolled(folder: &Path, key: &KeyPair, certificate: &str, ca: Digest, master: SocketAddr) -> Home {
    let home = Home(folder.join("agent"));
    home.write(&Key { pem: Secret::new(key.serialize_pem()) }).unwrap();
    home.write(&Enrollment { name: name("w1"), certificate: certificate.into(), ca, masters: vec![master] })
        .unwrap();
    home
}

#[tokio::test]
async fn no_impostor_gets_an_agents_connection_or_a_token() {
    let cluster = Cluster::new().await;
    let (machine, identity) = cluster.worker("w1", 21).await;
    let (namesake, namesakes_identity) = cluster.worker(MASTER_NAME, 22).await;
    let (real_ca, token) = (cluster.dialer().await.ca, cluster.token(terms()).await);
    let (other_ca, key) = (authority(), KeyPair::generate().unwrap());
    for (impostor, reason) in [
        (listen(&leaf(&other_ca, &key), &key, &other_ca.pem()), "belongs to another cluster"),
        (listen(&leaf(&other_ca, &key), &key, &real_ca), "invalid peer certificate"),
        (listen(&namesakes_identity, &namesake.key, &real_ca), "invalid peer certificate"),
    ] {
        let (folder, address) = (TempDir::new().unwrap(), impostor.local_addr().unwrap());
        let home = enrolled(folder.path(), &machine.key, &identity, cluster.ca, address);
        let mut candidate = Candidate::new(Home(folder.path().join("new")), vec![address], token.ca).unwrap();
        candidate.proof = Some(token.proof());
        let handshakes = async {
            for _ in 0..2 {
                assert!(impostor.accept().await.unwrap().await.is_err());
            }
        };
        let all = async { tokio::join!(enroll::connect(&home), candidate.apply(&machine.facts), handshakes) };
        let (connected, applied, ()) = timeout(PATIENCE, all).await.unwrap();
        for failure in [connected.unwrap_err(), applied.unwrap_err()] {
            assert!(failure.to_string().contains(reason), "{failure}");
        }
    }
}

#[tokio::test]
async fn a_restarted_master_resets_every_old_connection_of_a_burst() {
    let (ca, key) = (authority(), KeyPair::generate().unwrap());
    let master = listen(&leaf(&ca, &key), &key, &ca.pem());
    let agents = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    for number in 0..40 {
        let mut short_header = [number; 64];
        short_header[0] = 0x40;
        agents.send_to(&short_header, master.local_addr().unwrap()).unwrap();
    }
    agents.set_nonblocking(true).unwrap();
    let agents = tokio::net::UdpSocket::from_std(agents).unwrap();
    for _ in 0..40 {
        assert!(timeout(PATIENCE, agents.recv(&mut [0; 128])).await.unwrap().unwrap() < 64);
    }
}

/// Answers an agent's requests as a master with no peers does.
async fn welcome(connection: Connection) {
    connection.set_max_concurrent_bi_streams(32u32.into());
    let mut open = Vec::new();
    while let Ok((mut send, mut receive)) = connection.accept_bi().await {
        let _ = match frame::read(&mut receive, frame::LIMIT).await.unwrap() {
            Request::Hello { .. } => {
                frame::write(&mut send, &Reply::Ok(PeerUpdate::Complete { serial: 0 })).await
            }
            _ => frame::write(&mut send, &Reply::Ok(())).await,
        };
        open.push(send);
    }
}

#[tokio::test]
async fn a_stale_plan_is_neither_kept_nor_run() {
    let (folder, ca, machine) = (TempDir::new().unwrap(), authority(), Machine::new("w1", 21));
    let key = KeyPair::generate().unwrap();
    let master = listen(&leaf(&ca, &key), &key, &ca.pem());
    let (pin, address) = (Digest::of(ca.der()), master.local_addr().unwrap());
    let home = enrolled(folder.path(), &machine.key, &leaf(&ca, &machine.key), pin, address);
    tokio::spawn(Daemon::new(home.clone(), folder.path().join("settings.json")).unwrap().run());
    let connection = timeout(PATIENCE, master.accept()).await.unwrap().unwrap().await.unwrap();
    tokio::spawn(welcome(connection.clone()));

    // Each plan makes a folder named after its number.
    let made = |generation: Generation| folder.path().join(generation.to_string());
    let run = async |generation| -> Result<(), Error> {
        let state = State::implied("file", "directory", made(generation).to_str().unwrap());
        let plan = Plan { states: vec![state], ..Plan::default() };
        let order = Order::Run {
            plan,
            mode: Mode::Apply(Scope::Everything, generation),
            peers: 0,
            defers_crash_check: false,
        };
        let mut answers = quic::open(&connection, &order).await?;
        while let Running::Progress(_) = timeout(PATIENCE, frame::read_reply(&mut answers)).await.unwrap()? {}
        Ok(())
    };
    let number = |epoch, serial| Generation { epoch, serial };
    run(number(1, 5)).await.unwrap();
    for stale in [number(1, 4), number(0, 99)] {
        refused(run(stale).await, &["has plan 1.5", "refuses the older plan"]);
        let keep = Order::Keep { plan: Plan::default(), generation: stale };
        refused(quic::ask::<()>(&connection, &keep).await, &["refuses the older plan"]);
        assert!(!made(stale).exists());
    }
    assert_eq!(home.read::<Kept>().unwrap().unwrap().generation, number(1, 5));
    run(number(2, 1)).await.unwrap();
    assert!(made(number(1, 5)).is_dir() && made(number(2, 1)).is_dir());
}
