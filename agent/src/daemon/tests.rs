//! Orders over a real connection on loopback, with the test in the master's place.

use std::{path::Path, time::Duration};

use quinn::{Connection, RecvStream};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use saltern_model::{Digest, Generation, Outcome, Plan, Probes, Report, Secret, State, report::Progress};
use saltern_wire::{
    frame,
    protocol::{Mode, Order, Running, Scope},
    quic::{self, Credentials},
};
use serde_json::json;

use super::Daemon;
use crate::{
    home::{Enrollment, Home, Key},
    resource::fixture::{Machine, plan, state},
};

struct Node {
    machine: Machine,
    connection: Connection,
}

impl Node {
    async fn connected() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let (key, mut leaf) =
            (KeyPair::generate().unwrap(), CertificateParams::new([quic::MASTER_NAME.into()]).unwrap());
        leaf.not_before = rcgen::date_time_ymd(2020, 1, 1);
        let (chain, key) = (leaf.signed_by(&key, &ca).unwrap().pem() + &ca.pem(), key.serialize_pem());
        let credentials = Credentials { chain: &chain, key: &key };
        let master = quic::listen(([127, 0, 0, 1], 0).into(), &ca.pem(), credentials, b"reset", 1).unwrap();
        let (masters, pin) = (vec![master.local_addr().unwrap()], Digest::of(ca.der()));
        let accept = async { master.accept().await.unwrap().await.unwrap() };
        let (connection, to_master) = tokio::join!(accept, quic::connect(&masters, pin, None));

        let machine = Machine::new();
        let home = Home(machine.path("state").into());
        home.write(&Key { pem: Secret::new(key) }).unwrap();
        home.write(&Enrollment { name: "w1".parse().unwrap(), certificate: chain, ca: pin, masters })
            .unwrap();
        let daemon = Daemon::new(home, machine.path("settings").into()).unwrap();
        daemon.peers_serial.send_replace(Some(0));
        tokio::spawn(async move { daemon.take_orders(&to_master.unwrap()).await });
        Self { machine, connection }
    }

    async fn send(&self, order: Order) -> RecvStream {
        quic::open(&self.connection, &order).await.unwrap()
    }

    async fn apply(&self, plan: Plan, serial: u64) -> RecvStream {
        let mode = Mode::Apply(Scope::Everything, Generation { epoch: 0, serial });
        self.send(Order::Run { plan, mode, peers: 0, defers_crash_check: false }).await
    }

    /// A command that never ends. The process whose id it leaves in `pid` is a child of its shell.
    fn hanging(&self) -> String {
        format!("sleep 600 & echo $! > {}; wait", self.machine.path("pid"))
    }

    fn command_runs(&self) -> bool {
        let pid = self.machine.read("pid").unwrap_or_default();
        std::fs::read(Path::new("/proc").join(pid.trim()).join("cmdline"))
            .is_ok_and(|line| line.starts_with(b"sleep"))
    }
}

async fn eventually(condition: impl Fn() -> bool) {
    let holds = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), holds).await.unwrap();
}

async fn progress(answers: &mut RecvStream) -> Progress {
    match frame::read_reply(answers).await.unwrap() {
        Running::Progress(progress) => *progress,
        ended => panic!("it has ended: {ended:#?}"),
    }
}

async fn report(mut answers: RecvStream) -> Report {
    loop {
        if let Running::Done(report) = frame::read_reply(&mut answers).await.unwrap() {
            return report;
        }
    }
}

#[tokio::test]
async fn a_hung_run_is_named_holds_up_only_other_runs_and_can_be_cancelled() {
    let node = Node::connected().await;
    let hangs = State { id: "uses hush".into(), ..state("cmd.run", &node.hanging(), json!({})) };
    let mut first = node.apply(Plan { secrets: vec![Secret::new("hush")], ..plan([hangs]) }, 1).await;
    assert_eq!(progress(&mut first).await, Progress::Started { id: "uses <secret>".into() });

    let harmless = plan([state("test.nop", "nothing", json!({}))]);
    let mut second = node.apply(harmless.clone(), 2).await;
    assert!(matches!(progress(&mut second).await, Progress::Waiting { .. }));
    let keep = Order::Keep { plan: harmless.clone(), generation: Generation { epoch: 0, serial: 2 } };
    quic::ask::<()>(&node.connection, &keep).await.unwrap();
    assert!(quic::ask::<Probes>(&node.connection, &Order::Probe).await.unwrap().is_empty());

    eventually(|| node.command_runs()).await;
    quic::ask::<()>(&node.connection, &Order::Cancel).await.unwrap();
    assert_eq!(report(first).await.results[0].outcome, Outcome::Failed);
    assert_eq!(report(second).await.results[0].outcome, Outcome::Blocked);
    eventually(|| !node.command_runs()).await;
    assert!(report(node.apply(harmless, 3).await).await.succeeded());
}

#[tokio::test]
async fn stopping_the_stream_kills_a_command_and_a_previews_guard() {
    for is_preview in [false, true] {
        let node = Node::connected().await;
        let mut guarded = state("test.nop", "guarded", json!({}));
        guarded.guards.unless = vec![node.hanging()];
        let order = match is_preview {
            true => Order::Run {
                plan: plan([guarded]),
                mode: Mode::Preview(Scope::Everything),
                peers: 0,
                defers_crash_check: false,
            },
            false => Order::Command { command: node.hanging(), timeout_seconds: 600 },
        };
        let answers = node.send(order).await;
        eventually(|| node.command_runs()).await;
        drop(answers);
        eventually(|| !node.command_runs()).await;
    }
}

#[tokio::test]
async fn an_apply_outlives_its_stream_and_a_command_its_connection() {
    let node = Node::connected().await;
    let slow = |name| format!("touch {0}.began; sleep 1; touch {0}.ended", node.machine.path(name));
    let applying = node.apply(plan([state("cmd.run", &slow("apply"), json!({}))]), 1).await;
    let _running = node.send(Order::Command { command: slow("command"), timeout_seconds: 600 }).await;
    let has = |name| node.machine.read(name).is_some();
    eventually(|| has("apply.began") && has("command.began")).await;
    drop(applying);
    quic::ask::<Probes>(&node.connection, &Order::Probe).await.unwrap();
    node.connection.close(0u32.into(), b"");
    eventually(|| has("apply.ended") && has("command.ended")).await;
}
