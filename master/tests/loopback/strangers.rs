//! What a peer that has not enrolled can cost the master.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use futures::future::join_all;
use saltern_api::{self as api, Applicant, Terms};
use saltern_wire::{
    frame,
    protocol::{Admission, Application, EtcdMembership, Request},
    quic,
};
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    fixture::{Cluster, Machine, PATIENCE, apply, terms},
    refused, under_memory_cap,
};

/// What one address may have at a time, and each second.
const PLACES: usize = 16;

#[tokio::test]
async fn a_stranger_is_held_to_its_rate_while_a_rack_joins_at_full_speed() {
    let (cluster, stranger) = (Cluster::new().await, Machine::new("stranger", 200));
    let token = cluster.token(Terms { uses_left: 40, ..terms() }).await;
    let (dialer, answers, began) = (cluster.dialer().await, Cell::new(0), Instant::now());
    let pester = async || {
        loop {
            let Ok(connection) = dialer.from(2).await else { continue };
            let request = Request::Enroll(stranger.application(None));
            quic::ask::<Admission>(&connection, &request).await.unwrap();
            answers.set(answers.get() + 1);
        }
    };
    let honest = async {
        // All from one address, as from behind NAT.
        let rack: Vec<_> = (20..60).map(|number| Machine::new(&format!("w{number}"), number)).collect();
        let identities = join_all(rack.iter().map(|machine| machine.enroll(&cluster, &token))).await;
        assert!(identities.iter().all(Result::is_ok), "{identities:?}");
        while answers.get() <= 2 * PLACES {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        _ = join_all((0..4 * PLACES).map(|_| pester())) => {}
        done = timeout(PATIENCE, honest) => done.unwrap(),
    }
    let seconds = began.elapsed().as_secs() as usize;
    assert!(answers.get() <= PLACES * (seconds + 1), "{} answers in {seconds} s", answers.get());
}

#[test]
fn strangers_that_take_every_place_keep_no_node_out() {
    under_memory_cap("strangers::strangers_that_take_every_place_keep_no_node_out", async {
        let cluster = Cluster::new().await;
        let dialer = cluster.dialer().await;
        let (machine, identity) = cluster.worker("w1", 21).await;
        let standing = async || {
            quic::ask::<EtcdMembership>(&machine.connect(&cluster, &identity).await, &Request::EtcdMembership)
                .await
        };
        standing().await.unwrap();

        // Each sends all but the last byte of the largest request, and stays.
        let squat = async |host| {
            let connection = dialer.from(host).await.unwrap();
            let mut send = connection.open_bi().await.unwrap().0;
            send.write_all(&(frame::STRANGER_LIMIT as u32).to_be_bytes()).await.unwrap();
            send.write_all(&vec![b' '; frame::STRANGER_LIMIT - 1]).await.unwrap();
            (connection, send)
        };
        let squatters = join_all((0..8 * PLACES).map(|n| squat(2 + (n / PLACES) as u8))).await;

        join_all((0..4).map(|_| standing())).await.into_iter().for_each(|answer| drop(answer.unwrap()));
        assert!(dialer.from(100).await.unwrap_err().to_string().contains("refused"));
        assert!(squatters.iter().all(|(connection, _)| connection.close_reason().is_none()));
    });
}

#[test]
fn a_request_over_a_limit_is_refused_unread() {
    under_memory_cap("strangers::a_request_over_a_limit_is_refused_unread", async {
        let cluster = Cluster::new().await;
        let nested = [&100_000u32.to_be_bytes()[..], br#"{"master":"#, &[b'['; 99_990]].concat();
        for (bytes, reason) in [(&[255; 4][..], "over the limit of 131072"), (&nested, "not understood")] {
            let connection = cluster.connect(None).await.unwrap();
            let (mut send, mut receive) = connection.open_bi().await.unwrap();
            send.write_all(bytes).await.unwrap();
            refused(frame::read_reply::<Value>(&mut receive).await, &[reason]);
        }
        let mut machine = Machine::new("w1", 21);
        machine.facts.search_domains = vec!["a".into(); 2000];
        refused(apply(&cluster, machine.application(None)).await, &["more than 1024 items"]);
    });
}

#[tokio::test]
async fn applicants_are_few_and_keep_no_token_from_working() {
    let cluster = Cluster::new().await;
    let dialer = cluster.dialer().await;
    let ask = async |number: u16| {
        let application = Machine::new(&format!("a{number}"), 99).application(None);
        let connection = dialer.from(2 + (number % 100) as u8).await.unwrap();
        quic::ask::<Admission>(&connection, &Request::Enroll(application)).await
    };
    for wave in 0..4 {
        assert!(join_all((0..64).map(|n| ask(wave * 64 + n))).await.iter().all(Result::is_ok));
    }
    refused(ask(256).await, &["256 machines are already waiting", "use a token"]);
    assert_eq!(cluster.ask::<Vec<Applicant>>(api::Request::Applicants).await.unwrap().len(), 256);
    cluster.worker("w1", 21).await;
}

#[tokio::test]
async fn a_nodes_certificate_is_nothing_without_its_key() {
    let cluster = Cluster::new().await;
    let (machine, _) = cluster.worker("w1", 21).await;
    let thief = Machine::new("w1", 21);
    let repeated = Application { public_key: machine.public_key(), ..thief.application(None) };
    let Ok(Admission::Granted { certificate, .. }) = apply(&cluster, repeated).await else { panic!() };

    let own_key = thief.key.serialize_pem();
    let mut forgery = rcgen::CertificateParams::default();
    forgery.distinguished_name.push(rcgen::DnType::CommonName, "w1");
    for chain in [certificate, forgery.self_signed(&thief.key).unwrap().pem()] {
        let asking = async {
            let connection =
                cluster.connect(Some(quic::Credentials { chain: &chain, key: &own_key })).await?;
            quic::ask::<Value>(&connection, &Request::EtcdMembership).await
        };
        assert!(asking.await.is_err());
    }
}
