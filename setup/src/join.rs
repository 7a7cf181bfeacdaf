//! Enrolls this machine, and follows it until it is Ready.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures::stream;
use saltern_agent::{
    enroll::{self, Candidate},
    home::Enrollment,
    kubeadm::Adoption,
    preflight::{self, Finding},
};
use saltern_model::{Digest, Expectation, Facts, NodeName};
use saltern_wire::{
    frame,
    protocol::{Admission, Knocked, Proof, Request},
    quic,
};

use crate::{
    Error, Host, Operator, Result,
    error::fail,
    install::{self, Service},
    preflight::Overrides,
};

/// How long a master that went away during a join is waited for.
const MASTER_PATIENCE: Duration = Duration::from_secs(120);
const ASK_AGAIN: Duration = Duration::from_secs(1);

pub struct Join {
    pub masters: Vec<SocketAddr>,
    /// The fingerprint of the masters' CA.
    pub ca: Digest,
    /// `None` waits for `saltern node accept`.
    pub proof: Option<Proof>,
    pub name: Option<NodeName>,
    pub overrides: Overrides,
}

/// Says whether the node has joined. If not, the operator has been shown why.
pub async fn run(host: &impl Host, operator: &impl Operator, join: Join) -> Result<bool> {
    host.require_root()?;
    if host.agent_home().read::<Adoption>()?.is_some() {
        fail!("this host is half adopted: add --adopt to finish that, or undo it with `saltern reset`");
    }
    let (began, facts) = (Instant::now(), host.facts());
    let mut candidate = Candidate::new(host.agent_home(), join.masters, join.ca)?;
    (candidate.proof, candidate.name) = (join.proof, join.name);
    let former = host.agent_home().read::<Enrollment>()?;
    if former.as_ref().is_some_and(|former| former.ca != candidate.ca) {
        fail!("this machine is a node of another cluster: run `saltern reset` here first");
    }

    let inquiry =
        operator.step("Reach the master", async { Ok(candidate.inquire(&facts, &[]).await?) }).await?;
    let Admission::Possible { name, known, expectation, ssh, .. } = inquiry else {
        fail!("the master's answer is not understood")
    };
    if former.is_some() && !known {
        fail!(
            "this machine was removed from the cluster, or joined after the backup that the cluster was restored \
             from, and still has what it had then: run `saltern reset` here first"
        );
    }
    let check = async {
        let between = match join.overrides.skips(preflight::PEERS) {
            true => Vec::new(),
            false => try_with_master(host, &candidate, &facts, &expectation).await?,
        };
        crate::preflight::check(host, &join.overrides, &expectation, ssh.as_deref(), between)
    };
    operator.step("Check this host", check).await?;
    if candidate.proof.is_none() && !known {
        operator.remark(format_args!(
            "On the master, run: saltern node accept {name} --fingerprint {}",
            &candidate.fingerprint().to_string()[..saltern_api::Applicant::PRIVILEGED_DIGITS]
        ));
    }
    // An agent that is looking for the master at a former address would be slow to try the new one.
    let has_moved = former.is_some_and(|former| former.masters != candidate.masters);
    enroll(host, operator, &candidate, &name, &facts, || Ok(host.install_binary(operator)? || has_moved))
        .await?;

    let succeeded = follow(host, operator).await?;
    if succeeded {
        operator.say(format_args!("\n{name} has joined, after {:.1} s.", began.elapsed().as_secs_f64()));
    } else {
        operator.remark("\nMend the cause above, then run the same command again: it goes on from here.");
    }
    Ok(succeeded)
}

/// Finds what only the master can: ports of this host that it cannot reach, and servers that turn this
/// host away though they are up.
async fn try_with_master(
    host: &impl Host,
    candidate: &Candidate,
    facts: &Facts,
    expected: &Expectation,
) -> Result<Vec<Finding>> {
    let listeners = host.listen(expected);
    if listeners.ports.is_empty() {
        return Ok(Vec::new());
    }
    let ask = || async {
        Ok::<_, Error>(match candidate.inquire(facts, &listeners.ports).await? {
            Admission::Possible { knocked, .. } => knocked,
            _ => Knocked::default(),
        })
    };
    let knocked = ask().await?;
    let mut rejecting = preflight::rejecting(knocked.open_peers);
    if !rejecting.is_empty() {
        // A server may have stopped between the two tries.
        rejecting = preflight::rejecting(ask().await?.open_peers);
    }
    Ok(preflight::between_nodes(&knocked.closed, &rejecting))
}

/// Waits until it is admitted, and starts the agent. `prepare` says whether one that runs must restart.
pub(crate) async fn enroll(
    host: &impl Host,
    operator: &impl Operator,
    candidate: &Candidate,
    name: &NodeName,
    facts: &Facts,
    prepare: impl FnOnce() -> Result<bool>,
) -> Result<()> {
    let enrolling = async {
        while let Admission::Waiting { .. } = candidate.apply(facts).await? {
            tokio::time::sleep(ASK_AGAIN).await;
        }
        host.start(Service::Agent, prepare()?)
    };
    operator.step(&format!("Enroll {name}"), enrolling).await
}

/// Shows this node's join job, and says whether it succeeded. A master that restarts begins the job again.
pub(crate) async fn follow(host: &impl Host, operator: &impl Operator) -> Result<bool> {
    let succeeded = follow_job(host, operator, &Request::Join).await?;
    install::name_displaced(host, operator);
    Ok(succeeded)
}

pub(crate) async fn follow_job(
    host: &impl Host,
    operator: &impl Operator,
    request: &Request,
) -> Result<bool> {
    let mut lost_at = None;
    loop {
        let attempt = async {
            let connection = enroll::connect(&host.agent_home()).await?;
            let events = quic::open(&connection, request).await?;
            lost_at = None;
            let events = stream::unfold(events, |mut events| async {
                Some((frame::read_reply(&mut events).await.map_err(Error::from), events))
            });
            operator.follow(events).await
        };
        let error = match attempt.await {
            Ok(succeeded) => return Ok(succeeded),
            Err(error) => error,
        };
        let is_refusal = matches!(error, Error::Wire(saltern_wire::Error::Refused(_)));
        if is_refusal || lost_at.is_some_and(|at: Instant| at.elapsed() > MASTER_PATIENCE) {
            return Err(error);
        }
        if lost_at.is_none() {
            operator.remark(format_args!("Waiting for the master, since {error}"));
            lost_at = Some(Instant::now());
        }
        tokio::time::sleep(ASK_AGAIN).await;
    }
}
