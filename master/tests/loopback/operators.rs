//! Operators on other machines.

use std::fs;

use rcgen::{KeyPair, PublicKeyData};
use saltern_api::{
    Backup, Command, Contents, Folder, Identity, Invitation, Lineage, Login, Message, Proposal, Replacement,
    Request, Revision, Rollout, Session, Summary, Trees, Welcome,
};
use saltern_model::{Secret, plan::Body};
use saltern_wire::{Error, Token, job::Event, quic};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    fixture::{Cluster, Machine, PATIENCE, follow, highstate, terms},
    refused,
};

const CONFIG: &str = "
networks: {controlPlane: 192.0.2.0/24}
proxies: {https: 'http://ada:pr0xy-h0rse@proxy.example:3128'}
nodes: {first: {roles: [master, worker]}, cp2: {roles: [control-plane, etcd]}}
";

async fn invite(cluster: &Cluster, name: &str, is_read_only: bool, ttl_seconds: u64) -> Token {
    let invitation = Invitation { name: name.parse().unwrap(), is_read_only, ttl_seconds };
    cluster.ask::<String>(Request::AddOperator(invitation)).await.unwrap().parse().unwrap()
}

async fn log_in(cluster: &Cluster, token: &Token) -> Result<Identity, Error> {
    let key = KeyPair::generate().unwrap();
    let login = Login { proof: token.proof(), public_key: key.subject_public_key_info() };
    let certificate = Session::log_in(&[cluster.address], token.ca, login).await?.certificate.unwrap();
    Ok(Identity { ca: token.ca, key: Secret::new(key.serialize_pem()), certificate })
}

async fn operator(cluster: &Cluster, name: &str, is_read_only: bool) -> Session {
    let identity = log_in(cluster, &invite(cluster, name, is_read_only, 60).await).await.unwrap();
    Session::open(&[cluster.address], &identity).await.unwrap()
}

async fn ask<T: DeserializeOwned>(session: &Session, request: Request) -> Result<T, Error> {
    session.call(request).await?.receive().await
}

async fn events(session: &Session, request: Request) -> Vec<Event> {
    let mut client = session.call(request).await.unwrap();
    follow(async || client.receive().await).await
}

fn contents(state: &str, pillar: &str) -> Contents {
    let tree = |own: &str| {
        [("top.sls", "base: {w1: [own]}"), ("own.sls", own)]
            .map(|(path, text)| (path.into(), Body(text.into())))
            .into()
    };
    Contents { text: CONFIG.into(), states: tree(state), pillar: tree(pillar) }
}

/// A folder that has held `seen`.
fn apply(Contents { text, states, pillar }: Contents, seen: &[&Contents], preview: bool) -> Request {
    let lineage = Lineage { contents: seen.iter().map(|it| it.digest()).collect(), ..Lineage::default() };
    let trees = Some(Trees::Folder(Folder { states, pillar, commit: None, lineage }.into()));
    let proposal = Some(Proposal { file: "cluster.yaml".into(), text, trees, ..Proposal::default() });
    Request::Rollout(Rollout { target: "w1".into(), proposal, preview, ..Rollout::default() })
}

#[tokio::test]
async fn a_token_logs_in_one_machine_until_it_expires() {
    let cluster = Cluster::new().await;
    let token = invite(&cluster, "ada", false, 60).await;
    let identity = log_in(&cluster, &token).await.unwrap();
    refused(log_in(&cluster, &token).await, &["has been used", "saltern operator add ada"]);
    refused(
        log_in(&cluster, &invite(&cluster, "ci", true, 0).await).await,
        &["expired", "add ci --read-only"],
    );
    let cluster = cluster.restart().await;
    assert_eq!(
        Session::open(&[cluster.address], &identity).await.unwrap().welcome.operator.to_string(),
        "ada"
    );
}

#[tokio::test]
async fn a_node_is_never_an_operator_nor_an_operator_a_node() {
    let cluster = Cluster::new().await;
    refused(log_in(&cluster, &cluster.token(terms()).await).await, &["does not know this token"]);
    let token = invite(&cluster, "ada", false, 60).await;
    refused(Machine::new("w2", 22).enroll(&cluster, &token).await, &["does not know this token"]);

    let (node, certificate) = cluster.worker("ada", 21).await;
    for message in [Message::Greet, Message::Call(Request::Status.into())] {
        quic::ask::<Value>(&node.connect(&cluster, &certificate).await, &message).await.unwrap_err();
        quic::ask::<Value>(&cluster.connect(None).await.unwrap(), &message).await.unwrap_err();
    }
    // The same key, so that only the certificate differs.
    let login = Login { proof: token.proof(), public_key: node.public_key() };
    let Welcome { certificate, .. } = Session::log_in(&[cluster.address], token.ca, login).await.unwrap();
    let connection = node.connect(&cluster, &certificate.unwrap()).await;
    refused(quic::ask::<Value>(&connection, &node.hello()).await, &["does not know this command"]);
}

#[tokio::test]
async fn a_removal_closes_connections_and_outlasts_a_new_operator_of_that_name() {
    let cluster = Cluster::new().await;
    let identity = log_in(&cluster, &invite(&cluster, "ada", false, 60).await).await.unwrap();
    let session = Session::open(&[cluster.address], &identity).await.unwrap();
    cluster.ask::<()>(Request::RemoveOperator("ada".parse().unwrap())).await.unwrap();
    let closed = async {
        while session.is_open() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(PATIENCE, closed).await.unwrap();
    assert!(session.removal().unwrap().contains("tester has removed"));
    operator(&cluster, "ada", false).await;
    refused(Session::open(&[cluster.address], &identity).await.map(drop), &["was removed"]);
}

#[tokio::test]
async fn a_call_uses_only_files_that_arrived_whole_on_its_own_connection() {
    let cluster = Cluster::new().await;
    let (ada, other) = (operator(&cluster, "ada", false).await, operator(&cluster, "ci", false).await);
    refused(ada.upload("saltern", 9, &b"half"[..]).await, &["only 4 of the 9 bytes"]);
    let path = ada.upload("../saltern", 5, &b"whole"[..]).await.unwrap();
    let mut fetched = Vec::new();
    ada.download(&path, &mut fetched).await.unwrap();
    assert_eq!(fetched, b"whole");

    let store = cluster.directory.path().join("state/store.db");
    for (session, path) in [(&other, &path), (&ada, &store)] {
        refused(session.download(path, &mut fetched).await, &["no longer has"]);
        let replace = Replacement { binaries: vec![path.clone()], batch: None, preview: true };
        refused(ask::<Event>(session, Request::Replace(replace)).await, &["no longer has"]);
        let backup = Backup { file: path.clone(), recipients: Vec::new(), preview: false };
        refused(ask::<Event>(session, Request::Backup(backup)).await, &["no longer has"]);
    }
}

#[tokio::test]
async fn a_folder_is_one_revision_that_another_does_not_undo_and_that_can_be_gone_back_to() {
    let cluster = Cluster::with(CONFIG).await;
    let (w1, identity) = cluster.worker("w1", 21).await;
    let _connected = w1.join(&cluster, &identity).await;
    let (ada, ci) = (operator(&cluster, "ada", false).await, operator(&cluster, "ci", false).await);
    let [one, two, three] =
        ["one", "two", "three"].map(|text| contents(&format!("/{text}: file.absent"), "a: 1"));
    let on_disk = || fs::read_to_string(cluster.directory.path().join("config/states/own.sls")).ok();
    let history = async || ask::<Vec<Revision>>(&ada, Request::Revisions).await.unwrap();

    events(&ada, apply(one.clone(), &[], true)).await;
    assert_eq!((on_disk(), history().await.len()), (None, 1));
    let began = events(&ada, apply(one.clone(), &[], false)).await.remove(0);
    assert!(matches!(began, Event::Began { cluster: Some(_), .. }));
    events(&ci, apply(two, &[&one], false)).await;
    assert!(w1.heard().contains("/two") && on_disk().unwrap().contains("/two"));
    refused(
        ask::<Event>(&ada, apply(three, &[&one], false)).await,
        &["revision 3, applied by ci", "states/own.sls"],
    );

    let text = ask(&ada, Request::Recall(2)).await.unwrap();
    let proposal = Some(Proposal { text, trees: Some(Trees::OfRevision(2)), ..Proposal::default() });
    events(&ada, Request::Rollout(Rollout { target: "w1".into(), proposal, ..Rollout::default() })).await;
    assert!(ask::<Contents>(&ada, Request::Contents).await.unwrap() == one);
    assert_eq!(Vec::from_iter(history().await.into_iter().map(|it| it.user)), ["tester", "ada", "ci", "ada"]);
}

#[tokio::test]
async fn a_read_only_operator_changes_nothing_and_sees_no_secret() {
    let cluster = Cluster::with(CONFIG).await;
    let (w1, identity) = cluster.worker("w1", 21).await;
    let _connected = w1.join(&cluster, &identity).await;
    let (ada, ci) = (operator(&cluster, "ada", false).await, operator(&cluster, "ci", true).await);
    let recipient = ask::<saltern_api::About>(&ci, Request::About).await.unwrap().recipient.unwrap();
    #[expect(deprecated, reason = "it is the cluster's kind of key")]
    let armour =
        age::encrypt_and_armor(&recipient.parse::<age::x25519::Recipient>().unwrap(), b"3ncrypt3d").unwrap();
    let encrypted = format!("encrypted: |\n  {}", armour.replace('\n', "\n  "));
    let reversed = "/a: {file.managed: [contents: '{{ (pillar.encrypted ~ pillar.marked) | reverse }}']}";
    let applied = contents(reversed, &format!("marked: !secret m4rk3d-h0rse\n{encrypted}"));
    events(&ada, apply(applied.clone(), &[], false)).await;
    let command = |preview| {
        let command = "cat /a".into();
        Request::Run(Command { target: "w1".into(), command, batch: None, timeout_seconds: 9, preview })
    };
    events(&ada, command(false)).await;
    assert!(w1.heard().contains("esr0h-d3kr4md3tpyrcn3"));

    let invitation = Invitation { name: "me".parse().unwrap(), is_read_only: false, ttl_seconds: 9 };
    let by_pillar = Rollout { target: "I@marked:m*".into(), preview: true, ..Rollout::default() };
    for request in [
        highstate("*"),
        apply(applied.clone(), &[&applied], false),
        command(false),
        Request::Rollout(by_pillar),
        Request::CreateToken(terms()),
        Request::AddOperator(invitation),
        Request::Contents,
        Request::BackupKey,
    ] {
        refused(ask::<Value>(&ci, request).await, &["ci is a read-only operator"]);
    }
    refused(ci.upload("a", 1, &b"a"[..]).await, &["read-only"]);

    // A title that masked the right guess would tell it.
    let Request::Run(guess) = command(true) else { unreachable!() };
    events(&ci, Request::Run(Command { command: "m4rk3d-h0rse".into(), ..guess })).await;

    let mut seen = String::new();
    let jobs: Vec<Summary> = ask(&ci, Request::Jobs).await.unwrap();
    assert!(!jobs.last().unwrap().title.contains(saltern_model::MASK));
    let node = || "w1".parse().unwrap();
    for request in [
        Request::About,
        Request::Revisions,
        Request::Recall(2),
        Request::Pillar(node()),
        Request::Render(node()),
    ] {
        seen += &ask::<Value>(&ci, request).await.unwrap().to_string();
    }
    // No masking of its output would hide what this tells.
    let prying = "/pry: {file.absent: [onlyif: pry]}\n\
                  {% for word in ['proxy.example', 'pr0xy', '3ncrypt'] %}{% if word in pillar | json %}\n\
                  /guessed-{{ loop.index }}: file.absent\n{% endif %}{% endfor %}";
    let mut own = contents(prying, &encrypted);
    own.text = own.text.replace("pr0xy", "guess");
    own.states.insert("top.sls".into(), Body("base: {'*': [own]}".into()));
    for request in jobs.iter().map(|job| Request::Follow(job.id)).chain([apply(own, &[&applied], true)]) {
        seen += &json!(events(&ci, request).await).to_string();
    }
    assert_eq!([1, 2, 3].map(|word| seen.contains(&format!("/guessed-{word}"))), [true, false, false]);
    assert!(seen.contains("/pry") && !w1.heard().contains("pry"));
    assert!(!seen.contains("\"stdout\""));
    for secret in
        cluster.keys().into_iter().chain(["3ncrypt3d", "m4rk3d-h0rse", "pr0xy-h0rse"].map(String::from))
    {
        for form in [secret.to_uppercase(), secret.chars().rev().collect(), secret] {
            assert!(!seen.contains(&form), "{form}");
        }
    }
}
