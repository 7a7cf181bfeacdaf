//! A worker that lies, in its facts, its requests and its answers.

use std::time::{Duration, Instant};

use futures::future::join_all;
use quinn::Connection;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa};
use saltern_api::{self as api, Terms};
use saltern_wire::{
    frame,
    protocol::{Application, EtcdMembership, Order, Reply, Request},
    quic,
};
use serde_json::{Value, json};
use tokio::time::timeout;
use x509_parser::pem::parse_x509_pem;

use crate::{
    fixture::{Cluster, Machine, PATIENCE, apply, highstate, name, terms},
    refused, under_memory_cap,
};

const WITH_API: &str = "
networks: {controlPlane: 192.0.2.0/24}
api: {name: api.demo.example, vip: 192.0.2.10, extraSANs: [192.0.2.9, lb.example]}
nodes:
  first: {roles: [master, worker]}
  cp2: {roles: [control-plane, etcd], addresses: 192.0.2.12}
";

/// All that a certificate grants: its subject, its other names, and what it may be used as.
async fn granted(connection: &Connection, request: Value) -> String {
    let pem: String = quic::ask(connection, &json!({"sign": request})).await.unwrap();
    let pem = parse_x509_pem(pem.as_bytes()).unwrap().1;
    let leaf = pem.parse_x509().unwrap();
    let names = leaf.subject_alternative_name().unwrap().map_or(vec![], |it| it.value.general_names.clone());
    let usage = leaf.extended_key_usage().unwrap().unwrap().value;
    let signs = leaf.is_ca() || leaf.key_usage().unwrap().unwrap().value.key_cert_sign();
    let uses = [(usage.client_auth, "client"), (usage.server_auth, "server"), (signs, "CA")];
    let uses = uses.into_iter().filter(|(may, _)| *may).map(|(_, word)| word.to_owned());
    let words = [leaf.subject().to_string()].into_iter().chain(names.iter().map(ToString::to_string));
    words.chain(uses).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn it_gets_its_own_pillar_and_files_whoever_it_claims_to_be() {
    let cluster = Cluster::new().await;
    let show = "/a:\n  file.managed:\n    - source: salt://{{ grains.id }}.txt\n\
        /b:\n  file.serialize:\n    - dataset: {{ pillar | json }}\n";
    let by_host = "{% for key in ['host', 'fqdn', 'nodename', 'localhost'] %}\n\
        {{ key }}: {% include grains[key] ~ '.txt' %}\n{% endfor %}";
    cluster.write(&[
        ("pillar/top.sls", "base: {'*': [hosts], db1: [db], R@master: [db]}"),
        ("pillar/db.sls", "password: pillar-of-db1"),
        ("pillar/hosts.sls", by_host),
        ("pillar/db1.txt", "include-of-db1"),
        ("pillar/w1.txt", "include-of-w1"),
        ("states/top.sls", "base: {'*': [show]}"),
        ("states/show.sls", show),
        ("states/db1.txt", "file-of-db1"),
        ("states/w1.txt", "file-of-w1"),
    ]);
    let (honest, identity) = cluster.worker("db1", 31).await;
    let _connected = honest.join(&cluster, &identity).await;

    let (mut liar, identity) = cluster.worker("w1", 21).await;
    liar.facts = saltern_model::Facts { fqdn: "db1".into(), ..honest.facts.clone() };
    let connection = liar.join(&cluster, &identity).await;
    refused(quic::ask::<Value>(&connection, &json!({"pillar": "db1"})).await, &["not understood"]);
    cluster.run_job(highstate("w1 or db1")).await;

    for kind in ["pillar", "include", "file"] {
        let others = format!("{kind}-of-db1");
        assert!(honest.heard().contains(&others) && !liar.heard().contains(&others), "{kind}");
    }
    assert!(liar.heard().contains("include-of-w1") && liar.heard().contains("file-of-w1"));
    assert!(!cluster.keys().iter().any(|key| liar.heard().contains(key)));
    let node = cluster.node("w1").await.unwrap();
    assert_eq!((node.roles, json!(node.addresses)), (terms().roles, json!(["192.0.2.21"])));
}

#[tokio::test]
async fn its_request_has_no_say_in_a_certificate_but_the_key() {
    let cluster = Cluster::new().await;
    let (machine, identity) = cluster.worker("w1", 21).await;
    let connection = machine.join(&cluster, &identity).await;
    for (profile, wanted) in [
        ("kubelet", "CN=system:node:w1, O=system:nodes client"),
        ("kubelet-server", "CN=system:node:w1 DNSName(w1) IPAddress(c0:00:02:15) server"),
        ("kube-proxy", "CN=system:kube-proxy client"),
        ("identity", "CN=w1 client"),
    ] {
        let request = json!({
            "profile": profile, "public_key": machine.public_key(), "common_name": "kubernetes-admin",
            "group": "system:masters", "dns_names": ["kubernetes"], "addresses": ["10.96.0.1"], "is_ca": true,
        });
        assert_eq!(granted(&connection, request).await, wanted);
    }

    let mut wish = CertificateParams::new(["kubernetes".to_owned()]).unwrap();
    wish.distinguished_name.push(DnType::OrganizationName, "system:masters");
    wish.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let public_key = wish.serialize_request(&machine.key).unwrap().der().to_vec();
    let request = Request::Sign { profile: "kubelet".into(), public_key };
    refused(quic::ask::<String>(&connection, &request).await, &["cannot make a key or certificate"]);
}

#[tokio::test]
async fn no_name_that_it_chooses_lets_it_pass_for_the_api() {
    let cluster = Cluster::with(WITH_API).await;
    let names = ["kubernetes", "kubernetes.default.svc", "localhost", "lb.example", "a.b.svc"];
    for (chosen, number) in names.into_iter().zip(32..) {
        let (machine, identity) = cluster.worker(chosen, number).await;
        let connection = machine.join(&cluster, &identity).await;
        let request = json!({"profile": "kubelet-server", "public_key": machine.public_key()});
        let wanted = format!("CN=system:node:{chosen} IPAddress(c0:00:02:{number:02x}) server");
        assert_eq!(granted(&connection, request).await, wanted);
    }
}

#[tokio::test]
async fn it_gets_no_address_of_another_node_or_of_the_api() {
    let cluster = Cluster::with(WITH_API).await;
    let token = cluster.token(Terms { uses_left: 9, ..terms() }).await;
    let claiming = |address: &str, number| {
        let mut machine = Machine::new(&format!("w{number}"), number);
        machine.facts.interfaces[0].addresses[0].cidr = format!("{address}/24").parse().unwrap();
        machine
    };
    for (address, owner) in [("192.0.2.1", "first"), ("192.0.2.12", "cp2"), ("192.0.2.9", "api.extraSANs")] {
        refused(claiming(address, 20).enroll(&cluster, &token).await, &["cannot use", owner]);
    }
    for (address, number) in ["192.0.2.10", "10.96.0.1", "127.0.0.1"].into_iter().zip(21..) {
        claiming(address, number).enroll(&cluster, &token).await.unwrap();
        assert!(cluster.node(&format!("w{number}")).await.unwrap().addresses.is_empty(), "{address}");
    }
    let mut renamed =
        Application { name: Some(name("first")), ..claiming("192.0.2.30", 30).application(Some(&token)) };
    refused(apply(&cluster, renamed.clone()).await, &["the name first is taken"]);
    renamed.name = Some(name("cp2"));
    refused(apply(&cluster, renamed).await, &["does not grant"]);
}

#[tokio::test]
async fn a_greeting_that_it_stalls_does_not_outlast_its_replacement() {
    let cluster = Cluster::new().await;
    let (former, identity) = cluster.worker("w1", 21).await;
    let stalling = cluster.dialer().await.stalling(&former, &identity).await;
    let mut peers = quic::open(&stalling, &former.hello()).await.unwrap();
    peers.read_exact(&mut [0]).await.unwrap();

    let token = cluster.token(Terms { name: Some(name("w1")), replace: true, ..terms() }).await;
    let successor = Machine::new("w1", 22);
    let _connected = successor.join(&cluster, &successor.enroll(&cluster, &token).await.unwrap()).await;

    tokio::spawn(async move { peers.read_to_end(frame::LIMIT).await });
    let order = timeout(PATIENCE, stalling.accept_bi()).await.unwrap();
    assert!(order.unwrap_err().to_string().contains("another machine has taken over"));
}

#[test]
fn its_connections_and_requests_are_bounded() {
    under_memory_cap("workers::its_connections_and_requests_are_bounded", async {
        let cluster = Cluster::new().await;
        let (machine, identity) = cluster.worker("w1", 21).await;
        let agent = machine.join(&cluster, &identity).await;
        let mut others = Vec::new();
        for _ in 0..20 {
            let connection = machine.connect(&cluster, &identity).await;
            let (mut send, mut receive) = connection.open_bi().await.unwrap();
            send.write_all(&(frame::LIMIT as u32).to_be_bytes()).await.unwrap();
            refused(frame::read_reply::<()>(&mut receive).await, &["over the limit of 524288"]);
            others.push(connection);
        }
        for connection in &others[..13] {
            let reason = timeout(PATIENCE, connection.closed()).await.unwrap();
            assert!(reason.to_string().contains("8 connections"), "{reason}");
        }
        assert!(others[13..].iter().chain([&agent]).all(|open| open.close_reason().is_none()));

        let began = Instant::now();
        let answers =
            join_all((0..600).map(|_| quic::ask::<EtcdMembership>(&agent, &Request::EtcdMembership))).await;
        assert!(answers.iter().all(Result::is_ok) && began.elapsed() >= Duration::from_secs(1));
    });
}

#[test]
fn a_report_without_end_fails_its_own_step_alone() {
    under_memory_cap("workers::a_report_without_end_fails_its_own_step_alone", async {
        let cluster = Cluster::new().await;
        let (honest, identity) = cluster.worker("w2", 22).await;
        let _connected = honest.join(&cluster, &identity).await;
        let (machine, identity) = cluster.worker("w1", 21).await;
        machine.join(&cluster, &identity).await.close(0u32.into(), b"");

        let connection = machine.connect(&cluster, &identity).await;
        let _peers = quic::open(&connection, &machine.hello()).await.unwrap();
        let progress = json!({"Ok": {"progress": {"finished": {
            "key": "", "id": "", "name": "", "sls": "", "outcome": "done", "comment": "", "duration_ms": 0,
            "changes": {"many": vec![json!([]); 20_000]},
        }}}});
        tokio::spawn(async move {
            while let Ok((mut send, mut receive)) = connection.accept_bi().await {
                match frame::read(&mut receive, frame::LIMIT).await.unwrap() {
                    Order::Facts => frame::write(&mut send, &Reply::Ok(&machine.facts)).await.unwrap(),
                    Order::Probe => frame::write(&mut send, &Reply::Ok(json!({}))).await.unwrap(),
                    Order::Run { .. } | Order::RunKept { .. } => {
                        while frame::write(&mut send, &progress).await.is_ok() {}
                    }
                    _ => frame::write(&mut send, &Reply::Ok(())).await.unwrap(),
                }
            }
        });
        cluster.events(highstate("w*")).await;
        let condition = async |node| cluster.node(node).await.unwrap().condition;
        assert!(matches!(condition("w1").await, api::Condition::Failed(why) if why.contains("192 MiB")));
        assert_eq!(condition("w2").await, api::Condition::Converged);
    });
}
