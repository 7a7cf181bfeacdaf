//! Who gets into a cluster and what each may ask for.

use std::{collections::BTreeSet, fs, net::UdpSocket};

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use futures::future::join_all;
use quinn::Connection;
use saltern_api::{self as api, Applicant, Removal, Terms};
use saltern_model::{Digest, Generation, Report, Role};
use saltern_wire::{
    Error, Token,
    certificate::Certificate,
    frame, now,
    protocol::{Admission, Application, IDENTITY_PROFILE, OwnRun, Request},
    quic,
};
use serde_json::{Value, json};

use crate::{
    fixture::{Cluster, Machine, PATIENCE, apply, name, terms},
    refused,
};

/// All but enrollment.
fn every_request(machine: &Machine, identity: &str) -> [Request; 8] {
    let generation = Generation { epoch: 0, serial: 1 };
    [
        machine.hello(),
        Request::Join,
        Request::Sign { profile: IDENTITY_PROFILE.into(), public_key: machine.public_key() },
        Request::Identity { certificate: identity.into() },
        Request::Blob { packed: Digest::of("kubelet"), offset: 0 },
        Request::Tell(OwnRun {
            generation,
            at: now(),
            preview: true,
            overtaken: false,
            report: Report::default(),
        }),
        Request::EtcdMembership,
        Request::Master(json!("first_copy")),
    ]
}

async fn sign(connection: &Connection, profile: &str, public_key: Vec<u8>) -> Result<Certificate, Error> {
    let pem: String = quic::ask(connection, &Request::Sign { profile: profile.into(), public_key }).await?;
    Ok(Certificate::from_pem(pem.as_bytes()).unwrap())
}

async fn fetch(connection: &Connection, file: &str, offset: u64) -> Result<Vec<u8>, Error> {
    let mut answer = quic::open(connection, &Request::Blob { packed: Digest::of(file), offset }).await?;
    let length: usize = frame::read_reply(&mut answer).await?;
    Ok(answer.read_to_end(length).await.unwrap())
}

async fn live_tokens(cluster: &Cluster) -> Vec<(String, Terms)> {
    cluster.ask(api::Request::ListTokens).await.unwrap()
}

#[tokio::test]
async fn a_token_that_no_longer_works_says_why() {
    let (cluster, machine) = (Cluster::new().await, Machine::new("w1", 21));
    let remedy = "saltern token create";

    let expired = cluster.token(Terms { expires_at: now() - 7200, ..terms() }).await;
    refused(machine.enroll(&cluster, &expired).await, &["expired 2h", remedy]);

    let revoked = cluster.token(terms()).await;
    cluster.ask::<()>(api::Request::RevokeToken(revoked.id.clone())).await.unwrap();
    refused(machine.enroll(&cluster, &revoked).await, &["revoked", remedy]);

    let token = cluster.token(terms()).await;
    let wrong_secret = Token { secret: [0; 16], ..token.clone() };
    refused(machine.enroll(&cluster, &wrong_secret).await, &["does not know this token", remedy]);

    Machine::new("w2", 22).enroll(&cluster, &token).await.unwrap();
    refused(machine.enroll(&cluster, &token).await, &["used up", "--uses"]);
    assert!(cluster.node("w1").await.is_none() && live_tokens(&cluster).await.is_empty());
}

#[tokio::test]
async fn a_machine_that_cannot_join_is_told_why_and_spends_no_token() {
    let cluster = Cluster::new().await;
    cluster.worker("w2", 22).await;
    let token = cluster.token(terms()).await;
    type Fault = fn(&mut Application);
    let faults: [(Fault, &[&str]); 7] = [
        (|it| it.clock += 3600, &["clock is", "ahead of the master's", "timedatectl"]),
        (|it| it.clock -= 3600, &["clock is", "behind the master's"]),
        (|it| it.name = Some(name("w2")), &["the name w2 is taken", "--replace"]),
        (|it| it.facts.machine_id = format!("{:032x}", 1), &["same machine-id as first", "machine-id-setup"]),
        (|it| it.facts.hostname = "+".into(), &["hostname cannot be the node's name", "--name"]),
        (|it| it.facts.hostname = "{{ name }}".into(), &["unsafe characters"]),
        (|it| it.facts.arch = "arm64".into(), &["no bundle for arm64", "saltern bundle build"]),
    ];
    let machine = Machine::new("w1", 21);
    for (fault, texts) in faults {
        for trial in [true, false] {
            let mut application = Application { trial, ..machine.application(Some(&token)) };
            fault(&mut application);
            refused(apply(&cluster, application).await, texts);
        }
    }
    let trial = apply(&cluster, Application { trial: true, ..machine.application(Some(&token)) }).await;
    assert!(matches!(trial, Ok(Admission::Possible { known: false, .. })), "{trial:?}");
    assert!(cluster.node("w1").await.is_none());
    machine.enroll(&cluster, &token).await.unwrap();
}

#[tokio::test]
async fn another_clusters_master_and_silence_each_have_their_own_message() {
    let (ours, theirs) = (Cluster::new().await, Cluster::new().await);
    refused(quic::connect(&[theirs.address], ours.ca, None).await, &["belongs to another cluster"]);

    let deaf = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = deaf.local_addr().unwrap();
    refused(quic::connect(&[address], ours.ca, None).await, &[&format!("no answer from {address}"), "UDP"]);

    let reached = quic::connect(&[address, theirs.address, ours.address], ours.ca, None).await.unwrap();
    assert_eq!(reached.remote_address(), ours.address);
}

#[tokio::test]
async fn only_a_token_for_it_claims_a_listed_control_plane_name() {
    let (cluster, machine) = (Cluster::new().await, Machine::new("cp2", 12));
    let plain = cluster.token(terms()).await;
    refused(machine.enroll(&cluster, &plain).await, &["this token does not grant", "--name cp2"]);

    let named = cluster.token(Terms { name: Some(name("cp2")), ..terms() }).await;
    let renamed = Application { name: Some(name("cp3")), ..machine.application(Some(&named)) };
    refused(apply(&cluster, renamed).await, &["this token is for cp2, not cp3"]);
    machine.enroll(&cluster, &named).await.unwrap();
    assert_eq!(cluster.node("cp2").await.unwrap().roles, [Role::ControlPlane, Role::Etcd].into());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn machines_that_race_for_a_token_get_no_more_than_its_uses() {
    let cluster = Cluster::new().await;
    for (uses_left, numbers) in [(1, 20..30), (3, 30..38)] {
        let token = cluster.token(Terms { uses_left, ..terms() }).await;
        let machines: Vec<_> = numbers.map(|number| Machine::new(&format!("w{number}"), number)).collect();
        let answers = join_all(machines.iter().map(|machine| machine.enroll(&cluster, &token))).await;
        let (won, lost): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
        assert_eq!(won.len(), uses_left as usize);
        lost.into_iter().for_each(|answer| refused(answer, &["used up"]));
    }
    let status: api::Status = cluster.ask(api::Request::Status).await.unwrap();
    let ranges: BTreeSet<_> = status.nodes.iter().flat_map(|node| &node.pod_cidrs).collect();
    assert_eq!((status.nodes.len(), ranges.len()), (5, 5));
}

#[tokio::test]
async fn a_repeated_join_needs_no_second_use_of_the_token() {
    let (cluster, machine) = (Cluster::new().await, Machine::new("w1", 21));
    let token = cluster.token(Terms { uses_left: 2, ..terms() }).await;
    machine.enroll(&cluster, &token).await.unwrap();
    let ranges = cluster.node("w1").await.unwrap().pod_cidrs;
    machine.enroll(&cluster, &token).await.unwrap();
    assert_eq!(live_tokens(&cluster).await[0].1.uses_left, 1);

    Machine::new("w2", 22).enroll(&cluster, &token).await.unwrap();
    let identity = machine.enroll(&cluster, &token).await.unwrap();
    machine.join(&cluster, &identity).await;
    let node = cluster.node("w1").await.unwrap();
    assert_eq!((node.stage, node.pod_cidrs), (api::Stage::Joined, ranges));
}

#[tokio::test]
async fn a_token_is_stored_only_as_a_hash() {
    let cluster = Cluster::new().await;
    let token = cluster.token(terms()).await;
    let files = fs::read_dir(cluster.directory.path().join("state")).unwrap();
    let stored: Vec<u8> = files.flat_map(|file| fs::read(file.unwrap().path()).unwrap_or_default()).collect();
    let holds = |bytes: &[u8]| stored.windows(bytes.len()).any(|window| window == bytes);

    assert!(holds(Digest::of(token.secret).to_string().as_bytes()));
    assert!(!holds(&token.secret));
    for form in [
        hex::encode(token.secret),
        serde_json::to_string(&token.secret).unwrap(),
        // A whole number of base64 groups, which is also how the token's own text begins.
        BASE64_URL_SAFE_NO_PAD.encode(&token.secret[..15]),
        BASE64_STANDARD_NO_PAD.encode(&token.secret[..15]),
    ] {
        assert!(!holds(form.as_bytes()), "{form}");
    }
}

#[tokio::test]
async fn a_machine_with_no_token_waits_until_it_is_accepted() {
    let cluster = Cluster::new().await;
    let (meant, namesake) = (Machine::new("w1", 21), Machine::new("w1", 22));
    let accept =
        |fingerprint| cluster.ask::<Applicant>(api::Request::Accept { name: name("w1"), fingerprint });
    refused(accept(None).await, &["no such machine is asking", "saltern node pending"]);

    for machine in [&meant, &meant, &namesake] {
        assert!(matches!(apply(&cluster, machine.application(None)).await, Ok(Admission::Waiting { .. })));
    }
    assert_eq!(cluster.ask::<Vec<Applicant>>(api::Request::Applicants).await.unwrap().len(), 2);
    assert!(cluster.node("w1").await.is_none());

    refused(accept(None).await, &["several machines", "--fingerprint"]);
    accept(Some(Digest::of(meant.public_key()).short())).await.unwrap();
    assert!(matches!(apply(&cluster, meant.application(None)).await, Ok(Admission::Granted { .. })));
    refused(apply(&cluster, namesake.application(None)).await, &["the name w1 is taken"]);
    assert_eq!(cluster.node("w1").await.unwrap().roles, [Role::Worker].into());
}

#[tokio::test]
async fn accepting_grants_more_than_worker_only_with_a_long_fingerprint() {
    let (cluster, machine) = (Cluster::new().await, Machine::new("cp2", 12));
    apply(&cluster, machine.application(None)).await.unwrap();
    let whole = Digest::of(machine.public_key()).to_string();
    let accept = |fingerprint: Option<&str>| {
        cluster.ask::<Applicant>(api::Request::Accept {
            name: name("cp2"),
            fingerprint: fingerprint.map(Into::into),
        })
    };
    for digits in [0, 1, 11] {
        refused(accept(Some(&whole[..digits])).await, &["at least 12 digits"]);
    }
    for fingerprint in [None, Some(&whole[..12]), Some(&whole[..31])] {
        refused(accept(fingerprint).await, &["control-plane", "--fingerprint", "32 digits"]);
    }
    refused(accept(Some(&"0".repeat(32))).await, &["no such machine"]);
    assert!(matches!(apply(&cluster, machine.application(None)).await, Ok(Admission::Waiting { .. })));

    accept(Some(&whole[..32].to_uppercase())).await.unwrap();
    assert!(matches!(apply(&cluster, machine.application(None)).await, Ok(Admission::Granted { .. })));
    assert!(cluster.ask::<Vec<Applicant>>(api::Request::Applicants).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_stranger_can_ask_for_nothing_but_enrollment() {
    let (cluster, stranger) = (Cluster::new().await, Machine::new("first", 1));
    for request in every_request(&stranger, "") {
        let connection = cluster.connect(None).await.unwrap();
        refused(quic::ask::<Value>(&connection, &request).await, &["does not know this machine"]);
    }
}

#[tokio::test]
async fn a_worker_gets_only_the_certificates_and_files_of_its_own_plan() {
    let cluster = Cluster::new().await;
    let (machine, identity) = cluster.worker("w1", 21).await;
    let leaf_key = || Machine::new("leaf", 0).public_key();

    let before_any_plan = machine.connect(&cluster, &identity).await;
    refused(sign(&before_any_plan, "kubelet", leaf_key()).await, &["no such certificate"]);
    refused(fetch(&before_any_plan, "kubelet", 0).await, &["no such file"]);

    let connection = machine.join(&cluster, &identity).await;
    assert_eq!(sign(&connection, "kubelet", leaf_key()).await.unwrap().common_name, "system:node:w1");
    for profile in ["admin", "apiserver", "apiserver-etcd-client", "controller-manager", "etcd-peer", "vip"] {
        refused(sign(&connection, profile, leaf_key()).await, &["no such certificate"]);
    }
    refused(sign(&connection, IDENTITY_PROFILE, leaf_key()).await, &["only for the key"]);
    assert_eq!(sign(&connection, IDENTITY_PROFILE, machine.public_key()).await.unwrap().common_name, "w1");

    assert_eq!(fetch(&connection, "kubelet", 0).await.unwrap(), b"kubelet");
    assert_eq!(fetch(&connection, "kubelet", 4).await.unwrap(), b"let");
    for file in ["kube-apiserver", "etcd", "not in the bundle"] {
        refused(fetch(&connection, file, 0).await, &["no such file"]);
    }
}

#[tokio::test]
async fn pod_ranges_identities_and_tokens_outlive_the_master() {
    let cluster = Cluster::new().await;
    // Not in order of name, as a fresh allocation would be.
    let (machine, identity) = cluster.worker("w2", 22).await;
    cluster.worker("w1", 21).await;
    let (token, ca) = (cluster.token(terms()).await, cluster.ca);

    let cluster = cluster.restart().await;
    assert_eq!(cluster.ca, ca);
    machine.join(&cluster, &identity).await;
    Machine::new("w0", 20).enroll(&cluster, &token).await.unwrap();
    for (number, node) in ["first", "w2", "w1", "w0"].into_iter().enumerate() {
        let range = format!("10.233.{number}.0/24").parse().unwrap();
        assert_eq!(cluster.node(node).await.unwrap().pod_cidrs, [range], "{node}");
    }
}

/// Its open connections are closed, and its identity opens no new one.
async fn is_shut_out(cluster: &Cluster, machine: &Machine, identity: &str, open: [Connection; 2]) {
    for connection in open {
        let reason = tokio::time::timeout(PATIENCE, connection.closed()).await.unwrap().to_string();
        assert!(reason.contains("has been removed") || reason.contains("has taken over"), "{reason}");
    }
    for request in every_request(machine, identity) {
        let answer = quic::ask::<Value>(&machine.connect(cluster, identity).await, &request).await;
        refused(answer, &["does not know this machine", "saltern reset"]);
    }
}

/// The agent's connection and another, as `saltern call` would open.
async fn connections(cluster: &Cluster, machine: &Machine, identity: &str) -> [Connection; 2] {
    let both = [machine.join(cluster, identity).await, machine.connect(cluster, identity).await];
    fetch(&both[1], "kubelet", 0).await.unwrap();
    both
}

#[tokio::test]
async fn a_removed_node_is_shut_out_and_its_range_is_free() {
    let (cluster, machine) = (Cluster::new().await, Machine::new("w1", 21));
    let token = cluster.token(terms()).await;
    let identity = machine.enroll(&cluster, &token).await.unwrap();
    let open = connections(&cluster, &machine, &identity).await;
    let ranges = cluster.node("w1").await.unwrap().pod_cidrs;

    cluster
        .run_job(api::Request::Remove(Removal {
            name: name("w1"),
            drain_seconds: Some(1),
            eviction: Default::default(),
            preview: false,
        }))
        .await;
    assert!(cluster.node("w1").await.is_none());
    is_shut_out(&cluster, &machine, &identity, open).await;
    assert!(matches!(apply(&cluster, machine.application(None)).await, Ok(Admission::Waiting { .. })));
    refused(machine.enroll(&cluster, &token).await, &["used up"]);

    cluster.worker("w1", 21).await;
    assert_eq!(cluster.node("w1").await.unwrap().pod_cidrs, ranges);
    let former = machine.connect(&cluster, &identity).await;
    refused(quic::ask::<Value>(&former, &machine.hello()).await, &["does not know this machine"]);
}

#[tokio::test]
async fn a_replaced_machine_is_shut_out_and_its_successor_has_its_range() {
    let cluster = Cluster::new().await;
    let (machine, identity) = cluster.worker("w1", 21).await;
    let open = connections(&cluster, &machine, &identity).await;
    let ranges = cluster.node("w1").await.unwrap().pod_cidrs;

    let named = Terms { name: Some(name("w1")), ..terms() };
    refused(cluster.ask::<String>(api::Request::CreateToken(named.clone())).await, &["add --replace"]);
    let token = cluster.token(Terms { replace: true, ..named }).await;
    Machine::new("rebuilt", 22).enroll(&cluster, &token).await.unwrap();
    assert_eq!(cluster.node("w1").await.unwrap().pod_cidrs, ranges);
    is_shut_out(&cluster, &machine, &identity, open).await;
}

#[tokio::test]
async fn only_a_master_may_ask_what_masters_ask() {
    let cluster = Cluster::new().await;
    let (worker, identity) = cluster.worker("w1", 21).await;
    let connection = worker.connect(&cluster, &identity).await;
    let status = json!({"admin": {"user": "root", "request": "status"}});
    let (report, bundle) = (json!({"report": null}), json!({"bundle": Digest::of("")}));
    for errand in [json!("first_copy"), json!("standing"), report, bundle, status.clone()] {
        refused(quic::ask::<Value>(&connection, &Request::Master(errand)).await, &["the master role"]);
    }

    let standby = Machine::new("second", 2);
    let token = cluster.token(Terms { roles: [Role::Master].into(), ..terms() }).await;
    let connection = standby.connect(&cluster, &standby.enroll(&cluster, &token).await.unwrap()).await;
    let status: api::Status = quic::ask(&connection, &Request::Master(status)).await.unwrap();
    assert_eq!((status.leader, status.masters.len()), (Some(name("first")), 2));
}
