//! This machine's side of enrollment, and connecting once it is enrolled.

use std::net::{Ipv4Addr, SocketAddr};

use quinn::Connection;
use rcgen::{KeyPair, PublicKeyData};
use saltern_model::{Digest, Facts, NodeName, Peers, Role, Secret, ports};
use saltern_wire::{
    certificate::new_key,
    protocol::{Admission, Application, KubeadmNode, Proof, Request},
    quic::{self, Credentials},
};

use crate::{
    disk,
    error::{Context, Failure, Result},
    home::{Document, Enrollment, Home, Key},
    removed,
};

/// A machine that wants to join, and the master that it asks.
pub struct Candidate {
    home: Home,
    key: KeyPair,
    pub masters: Vec<SocketAddr>,
    pub ca: Digest,
    pub proof: Option<Proof>,
    pub name: Option<NodeName>,
    pub kubeadm: Option<KubeadmNode>,
}

impl Candidate {
    /// Uses the key of an earlier attempt, if there was one. It writes nothing.
    pub fn new(home: Home, masters: Vec<SocketAddr>, ca: Digest) -> Result<Self> {
        let key = match home.read::<Key>()? {
            Some(key) => KeyPair::from_pem(key.pem.expose()).context("read this machine's key")?,
            None => new_key().context("make a key")?,
        };
        Ok(Self { home, key, masters, ca, proof: None, name: None, kubeadm: None })
    }

    /// What an operator compares before accepting this machine.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(self.key.subject_public_key_info())
    }

    /// Asks what this machine would be. Nothing changes, here or on the master, which tries to reach the
    /// ports that it is `listening` on.
    pub async fn inquire(&self, facts: &Facts, listening: &[u16]) -> Result<Admission> {
        self.ask(facts, true, listening).await
    }

    /// Asks to be enrolled, and keeps the identity if it is granted.
    pub async fn apply(&self, facts: &Facts) -> Result<Admission> {
        self.keep_key()?;
        let admission = self.ask(facts, false, &[]).await?;
        if let Admission::Granted { name, certificate } = &admission {
            let (name, certificate) = (name.clone(), certificate.clone());
            self.home.write(&Enrollment { name, certificate, ca: self.ca, masters: self.masters.clone() })?;
        }
        Ok(admission)
    }

    pub fn keep_key(&self) -> Result<()> {
        self.home.write(&Key { pem: Secret::new(self.key.serialize_pem()) })?;
        // An attempt that was killed may have left the file there, but not yet safe from a power cut.
        disk::sync_above(&self.home.0.join(Key::FILE)).context("keep this machine's key")
    }

    async fn ask(&self, facts: &Facts, trial: bool, listening: &[u16]) -> Result<Admission> {
        let connection = quic::connect(&self.masters, self.ca, None).await?;
        let application = Application {
            proof: self.proof.clone(),
            name: self.name.clone(),
            facts: facts.clone(),
            public_key: self.key.subject_public_key_info(),
            clock: saltern_wire::now(),
            trial,
            listening: listening.into(),
            kubeadm: self.kubeadm.clone().map(Box::new),
        };
        let answer = quic::ask(&connection, &Request::Enroll(application)).await;
        connection.close(0u32.into(), b"");
        Ok(answer?)
    }
}

/// Connects as the node that this machine is.
pub async fn connect(home: &Home) -> Result<Connection> {
    let (enrollment, key) = identity(home)?;
    let masters = all_masters(home, &enrollment);
    let credentials = Credentials { chain: &enrollment.certificate, key: key.pem.expose() };
    Ok(quic::connect_among(fellows(home), &masters, enrollment.ca, Some(credentials)).await?)
}

/// How many agents this one takes turns with. A node with any role but worker waits for none.
pub fn fellows(home: &Home) -> usize {
    let (peers, own) =
        (home.read::<Peers>().ok().flatten().unwrap_or_default(), home.read::<Enrollment>().ok().flatten());
    let roles = own.and_then(|own| peers.get(&own.name)).map(|own| &own.roles);
    if roles.is_some_and(|roles| roles.iter().all(|role| *role == Role::Worker)) { peers.len() } else { 0 }
}

/// The masters in the table of peers, but for this node.
pub fn other_masters(home: &Home, enrollment: &Enrollment) -> Vec<SocketAddr> {
    let port = enrollment.masters.first().map_or(ports::MASTER, SocketAddr::port);
    // A damaged table must not keep the node from the master that replaces it.
    let peers = home.read::<Peers>().ok().flatten().unwrap_or_default();
    let masters =
        peers.iter().filter(|(name, peer)| **name != enrollment.name && peer.roles.contains(&Role::Master));
    masters.flat_map(|(_, peer)| &peer.addresses).map(|address| SocketAddr::new(*address, port)).collect()
}

/// Every address at which a master may be. Only the one that leads answers.
fn all_masters(home: &Home, enrollment: &Enrollment) -> Vec<SocketAddr> {
    let mut masters = [enrollment.masters.clone(), other_masters(home, enrollment)].concat();
    let own = home.read::<Peers>().ok().flatten().and_then(|mut peers| peers.remove(&enrollment.name));
    if own.is_some_and(|own| own.roles.contains(&Role::Master)) {
        masters.extend(
            enrollment.masters.first().map(|any| SocketAddr::from((Ipv4Addr::LOCALHOST, any.port()))),
        );
    }
    masters.sort();
    masters.dedup();
    masters
}

pub fn identity(home: &Home) -> Result<(Enrollment, Key)> {
    if removed::is_removed(home) {
        return Err(Failure::Failed(removed::REMOVED.into()));
    }
    let missing =
        || Failure::Failed("this machine is not enrolled: run `saltern join`, or bootstrap.sh".into());
    home.read()?.zip(home.read()?).ok_or_else(missing)
}
