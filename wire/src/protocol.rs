//! What master and agent say to each other. Each exchange has a stream of its own: one request or
//! order, then one or more [`Reply`] frames. No request names a node: TLS says who is asking.
//!
//! Within a version, fields and variants may be added but never changed or removed.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use saltern_model::{
    Digest, Expectation, Facts, Generation, NodeName, Peer, Peers, Plan, Report, Version, bundle::Blob,
    question::Question, report::Progress,
};
use serde::{Deserialize, Serialize};

use crate::{Error, frame};

pub const VERSION: u32 = 1;
pub const ALPN: &[u8] = b"saltern/1";

/// The profile under which a node renews the certificate that it shows the master.
pub const IDENTITY_PROFILE: &str = "identity";

/// The code with which the master closes the connections of a node that it has shut out.
pub const SHUT_OUT: u32 = 1;

pub type Reply<T> = Result<T, Refusal>;

/// Why something was not done, with the remedy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    /// The fault is in what was typed or configured.
    #[serde(default)]
    pub usage: bool,
    /// The master does not know the machine that asks.
    #[serde(default)]
    pub stranger: bool,
}

impl Refusal {
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), usage: false, stranger: false }
    }

    /// Whether it is what [`Order::decode`] answers. Released agents give no other sign than these words.
    pub fn is_of_unknown_order(&self) -> bool {
        self.message.contains("does not understand the order")
    }
}

/// From a node to the master.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The one request open to strangers. Answered by an [`Admission`].
    Enroll(Application),
    /// Makes this the connection that orders come on. Answered by [`PeerUpdate`]s now and on each change.
    Hello {
        facts: Facts,
        version: String,
        kept: Option<Generation>,
        /// The [sums](crate::peers::Table::sums) of the table of peers that the node holds.
        #[serde(default)]
        peers: Vec<u64>,
    },
    /// Starts this node's join, or finds it running. Answered by that job's events.
    Join,
    /// Has an unfinished adoption of this node undone. Answered by that job's events.
    PutBack,
    /// Answered by a certificate in PEM.
    Sign { profile: String, public_key: Vec<u8> },
    /// Shows the identity that the node holds. Answered by a new one, if by the master's clock it is due.
    /// This is the one request open to a node that has connected with an identity that is out of date.
    Identity { certificate: String },
    /// Answered by the number of bytes that follow, unframed.
    Blob { packed: Digest, offset: u64 },
    /// What the node found or did on its own. Answered by nothing but the acknowledgement.
    Tell(OwnRun),
    /// Answered by [`EtcdMembership`].
    #[serde(rename = "standing")]
    EtcdMembership,
    /// Only for nodes with the master role. The master's crate says what is asked, and how it is answered.
    Master(serde_json::Value),
}

/// A node's place in etcd, as the master has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EtcdMembership {
    pub epoch: u64,
    /// Empty for a node that is no member.
    pub membership: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Application {
    /// `None`: the node asks to be accepted by an operator.
    pub proof: Option<Proof>,
    /// `None`: the token's, or else the host's.
    pub name: Option<NodeName>,
    pub facts: Facts,
    /// DER (SPKI).
    pub public_key: Vec<u8>,
    /// The node's time, in seconds since 1970.
    pub clock: i64,
    /// Only asks what the node would be, for preflight. It uses nothing up.
    pub trial: bool,
    /// In a trial, the ports on which the machine listens for the master to try.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listening: Vec<u16>,
    /// The machine is a node that kubeadm made, and is to be adopted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubeadm: Option<Box<KubeadmNode>>,
}

/// A machine's proof that it is a Node of the adopted cluster, and how it is set up.
#[derive(Clone, Serialize, Deserialize)]
pub struct KubeadmNode {
    /// Its kubelet's client certificate, in PEM.
    pub certificate: String,
    /// A certificate request in DER, signed by the kubelet's key, for the digest of the enrolling key.
    pub request: Vec<u8>,
    /// On the control plane: [`Self::bind`] of the service-account key. Any bootstrap token gets a
    /// kubelet's certificate, so that alone must not earn the cluster's keys.
    pub service_account: Option<Digest>,
    /// Likewise, of the encryption configuration.
    pub encryption: Option<Digest>,
    /// The `cluster.yaml` that means the same as this node's settings.
    pub settings: String,
    /// By project, as in a bundle.
    pub versions: BTreeMap<String, Version>,
    pub cluster_dns: Vec<IpAddr>,
    /// Where its settings differ from the cluster's config, the operator has chosen the config.
    pub replaces_settings: bool,
}

impl KubeadmNode {
    /// Shows that the holder of the enrolling key has a secret. It is of no use with another key.
    pub fn bind(secret: &str, enrolling_key: Digest) -> Digest {
        Digest::of(format!("{} {enrolling_key}", secret.trim()))
    }
}

impl std::fmt::Debug for KubeadmNode {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a node of kubeadm's")
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Proof {
    pub id: String,
    pub secret: [u8; 16],
}

impl std::fmt::Debug for Proof {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "token {}", self.id)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Admission {
    /// The answer to a trial. `known` says that this key is enrolled already.
    Possible {
        name: NodeName,
        known: bool,
        expectation: Box<Expectation>,
        ssh: Option<Vec<IpNet>>,
        #[serde(default)]
        knocked: Knocked,
    },
    /// An operator has yet to accept the node.
    Waiting {
        name: NodeName,
    },
    Granted {
        name: NodeName,
        certificate: String,
    },
}

/// What the master found when it connected on a newcomer's behalf.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Knocked {
    /// Of the ports on which the newcomer listens, those that cannot be reached, each with the error.
    pub closed: Vec<(u16, String)>,
    /// Of the peers that the newcomer must reach, those that answer the master.
    pub open_peers: Vec<SocketAddr>,
}

/// A change to a node's [table of peers](crate::peers::Table).
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerUpdate {
    /// Replaces one part.
    Part { number: usize, peers: Peers },
    /// Without a peer, the node has left.
    Peer { name: NodeName, peer: Option<Peer> },
    /// The table is now the master's, and may be acted on. The serial rises while one master runs.
    Complete { serial: u64 },
}

/// A drift check or a repair that no job asked for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnRun {
    pub generation: Generation,
    /// Seconds since 1970.
    pub at: i64,
    pub preview: bool,
    /// A job has since run the whole plan, so this no longer says how the node is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overtaken: bool,
    /// See [`Report::brief`].
    pub report: Report,
}

/// From the master to a node.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Answered by [`Facts`].
    Facts,
    /// Answered by [`Running`] frames. It starts once the node has the table of peers `peers`.
    /// Stopping the answer's stream cancels a preview, but not an apply.
    Run {
        plan: Plan,
        mode: Mode,
        peers: u64,
        /// The run need not wait to see its components stay up: the master will send `CrashLoops`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        defers_crash_check: bool,
    },
    /// As `Run` with [`Mode::Apply`], if the plan that the node keeps has this generation and its JSON this
    /// digest. Answered by [`Running::NotKept`] otherwise.
    RunKept {
        digest: Digest,
        scope: Scope,
        generation: Generation,
        peers: u64,
    },
    /// Keeps a released plan without running it, or waiting for a run.
    Keep {
        plan: Plan,
        generation: Generation,
    },
    /// Answered by [`CommandOutput`]. Stopping the answer's stream kills the command; a lost connection does not.
    Command {
        command: String,
        timeout_seconds: u64,
    },
    /// Has the node ask for a new identity, due or not.
    RenewIdentity,
    /// Answered by the uids of the pods that have been given a service account token of this key.
    TokenHolders {
        key_id: String,
    },
    /// Answered by the addresses of `name`, from `server` or else from the host's resolver.
    Resolve {
        name: String,
        server: Option<SocketAddr>,
        ipv6: bool,
    },
    /// Answered by [`Outdated`]: what on the node is not the saltern with this digest.
    Outdated(Digest),
    /// Makes this blob the node's saltern. It restarts nothing.
    Install(Blob),
    Restart(Service),
    /// Answered by text files by their paths: the node's part of `saltern support`.
    Support {
        since_seconds: u64,
    },
    /// Answered by the id of the node's present boot.
    Boot,
    Reboot,
    /// Answered by [`Probes`](saltern_model::Probes) within two seconds, whatever else the node is doing.
    Probe,
    /// Stops, at a safe point, every run that is under way or waits for the run lock. Each still sends its
    /// report. An install, restart or reboot that waits for the lock is refused. Later orders are unaffected.
    Cancel,
    /// Answered by the [`Departure`]s that the node remembers.
    Departures,
    /// Answered by whether a run is under way.
    IsBusy,
    /// Answered by the error of the components that keep exiting, if any do. It takes up to 20 s to tell.
    CrashLoops,
    /// Has the test pod with this uid send back what it gets on [`ECHO_PORT`](crate::dial::ECHO_PORT).
    Listen {
        pod: String,
    },
    /// From that pod, or else from the host. Answered by a [`Miss`](crate::dial::Miss) or a null for each.
    Dial {
        pod: Option<String>,
        dials: Vec<crate::dial::Dial>,
        timeout_ms: u64,
    },
    /// Answered by those of the addresses that some machine on the node's segments has, each with its MAC.
    /// The node's own fixed ones have none.
    Holders(Vec<IpAddr>),
    /// Answered by the floating addresses that the node has now.
    Floating,
    /// Answered by an [`Answer`](saltern_model::question::Answer) to each, in order.
    Questions(Vec<Question>),
    /// Gives the node back to kubeadm, from the copy that its adoption began with.
    PutBack,
    /// Answered by what preflight finds against these ranges: each check's name, problem and remedy.
    CheckRanges {
        pods: Vec<IpNet>,
        services: Vec<IpNet>,
    },
    /// Restarts the kubelet, and has it start every pod afresh. It does not wait for the pods.
    RestartPods,
}

/// A node has gone from the table of peers that another holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    pub name: NodeName,
    pub pod_cidrs: Vec<IpNet>,
    /// When the other node heard of it, in seconds since 1970.
    pub at: i64,
}

impl Departure {
    /// How many a node remembers.
    pub const KEPT: usize = 256;
}

impl Order {
    /// The frame of an [`Order::Run`], for a plan that is JSON already.
    pub fn frame_run(
        plan: &[u8],
        mode: Mode,
        peers: u64,
        defers_crash_check: bool,
    ) -> Result<Vec<u8>, Error> {
        let rest =
            serde_json::json!({"mode": mode, "peers": peers, "defers_crash_check": defers_crash_check});
        frame::join(&[br#"{"run":{"plan":"#, plan, b",", &rest.to_string().as_bytes()[1..], b"}"])
    }

    /// Reads an order. One from a later release is refused by name.
    pub fn decode(body: &[u8]) -> Reply<Self> {
        serde_json::from_slice(body).map_err(|_| {
            // Only the name is quoted: the rest may be secret.
            let name = match serde_json::from_slice(body) {
                Ok(serde_json::Value::String(name)) => name,
                Ok(serde_json::Value::Object(order)) => order.keys().next().cloned().unwrap_or_default(),
                _ => String::new(),
            };
            Refusal::new(format!(
                "this node's saltern {} does not understand the order `{name:.40}`: \
                 give it the master's release with `saltern upgrade --binary`",
                env!("CARGO_PKG_VERSION")
            ))
        })
    }
}

/// The services that run saltern's own program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    Agent,
    Proxy,
    Addons,
    Master,
}

impl Service {
    /// In the order that they restart: a program whose agent cannot come back gets no further.
    pub const ALL: [Self; 4] = [Self::Agent, Self::Proxy, Self::Addons, Self::Master];

    pub fn unit(self) -> &'static str {
        match self {
            Self::Agent => "saltern-agent",
            Self::Proxy => "saltern-proxy",
            Self::Addons => "saltern-addons",
            Self::Master => "saltern-master",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outdated {
    /// The installed program is another.
    pub file: bool,
    /// These run another.
    pub services: Vec<Service>,
}

pub type Resolved = Vec<IpAddr>;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Writes nothing and keeps nothing.
    Preview(Scope),
    /// Keeps the plan as this generation, then applies it.
    Apply(Scope, Generation),
    /// Applies a [part](Scope::Part), and does not keep it.
    Once,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Everything,
    /// Certificates, and the services that use them.
    Certificates,
    /// The same, but a gated unit that runs is left to run, and its restart stays pending.
    /// With `all`, certificates that are not due are renewed too.
    Renewal {
        all: bool,
    },
    /// Images, with the removal of those that the plan no longer has.
    Images,
    /// Every state, of a plan that is only a part of the node's. Nothing is removed.
    Part,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Running {
    Progress(Box<Progress>),
    Done(Report),
    /// Nothing was run.
    NotKept,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CommandOutput {
    pub retcode: i32,
    pub stdout: String,
    pub stderr: String,
}
