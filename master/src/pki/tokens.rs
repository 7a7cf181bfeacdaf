//! Join tokens. Only a hash of each secret is kept.

use std::net::SocketAddr;

use saltern_api::Terms;
use saltern_model::{Digest, Role};
use saltern_wire::{Token, now, protocol::Proof};
use serde::{Deserialize, Serialize};

use crate::{
    error::{Result, fail, refuse},
    ledger::Ledger,
    store::Write,
};

const REMEDY: &str = "get another with `saltern token create` on the master";
/// How long a dead token is kept, so that its holder can be told why it no longer works.
const KEPT_SECONDS: i64 = 7 * 24 * 60 * 60;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stored {
    pub id: String,
    hash: Digest,
    pub terms: Terms,
}

impl Stored {
    /// The write that uses it up once.
    pub fn spent(&self) -> Write {
        let terms = Terms { uses_left: self.terms.uses_left - 1, ..self.terms.clone() };
        Write::put(key(&self.id), &Self { terms, ..self.clone() })
    }
}

pub fn create(ledger: &Ledger, terms: Terms, port: u16) -> Result<Token> {
    let addresses = {
        let state = ledger.read();
        let is_taken = |name: &&_| state.node(name).is_ok_and(|(entry, _)| !entry.is_kubeadms());
        if let Some(name) = terms.name.as_ref().filter(|_| !terms.replace).filter(is_taken) {
            refuse!("the name {name} is taken: if this token is for its rebuilt machine, add --replace");
        }
        state.with_role(Role::Master).flat_map(|(_, entry)| entry.addresses.clone()).collect::<Vec<_>>()
    };
    if addresses.is_empty() {
        fail!("the master's own node has no address yet: finish bootstrap first");
    }
    issue(ledger, terms, addresses.into_iter().map(|ip| SocketAddr::new(ip, port)).collect())
}

pub fn issue(ledger: &Ledger, terms: Terms, masters: Vec<SocketAddr>) -> Result<Token> {
    let token = Token::generate(ledger.read().keys.fingerprint()?, masters);
    let forgotten =
        all(ledger)?.into_iter().filter(|old| old.terms.expires_at.saturating_add(KEPT_SECONDS) < now());
    let mut writes: Vec<_> = forgotten.map(|old| Write::delete(key(&old.id))).collect();
    writes.push(Write::put(
        key(&token.id),
        &Stored { id: token.id.clone(), hash: Digest::of(token.secret), terms },
    ));
    ledger.store.commit(&writes)?;
    Ok(token)
}

/// The tokens that can still be used.
pub fn list(ledger: &Ledger) -> Result<Vec<(String, Terms)>> {
    let live =
        all(ledger)?.into_iter().filter(|token| token.terms.uses_left > 0 && token.terms.expires_at > now());
    Ok(live.map(|token| (token.id, token.terms)).collect())
}

pub fn revoke(ledger: &Ledger, id: &str) -> Result<()> {
    // Holding the ledger keeps an enrollment from writing the token back.
    let _writer = ledger.write();
    if ledger.store.get(&key(id))?.is_none() {
        refuse!("there is no token with that id: `saltern token list` shows them");
    }
    ledger.store.commit(&[Write::delete(key(id))])
}

pub fn check(ledger: &Ledger, proof: &Proof) -> Result<Stored> {
    let stored = ledger.store.read::<Stored>(&key(&proof.id))?;
    let Some(token) = stored.filter(|token| token.hash == Digest::of(proof.secret)) else {
        fail!("the master does not know this token, which may have been revoked: {REMEDY}");
    };
    if token.terms.expires_at <= now() {
        let ago = std::time::Duration::from_secs(now().abs_diff(token.terms.expires_at));
        fail!("the token expired {} ago: {REMEDY}", humantime::format_duration(ago));
    }
    if token.terms.uses_left == 0 {
        fail!("the token is used up: {REMEDY}, with --uses for several machines");
    }
    Ok(token)
}

fn all(ledger: &Ledger) -> Result<Vec<Stored>> {
    ledger.store.read_all("token/")
}

fn key(id: &str) -> String {
    format!("token/{id}")
}
