//! When each certificate expires, from the master's own records: it needs no node and no API.

use saltern_model::{Digest, NodeName};
use saltern_wire::now;
use serde::{Deserialize, Serialize};

use super::{
    leaves::{self, Issued},
    read,
    rotation::{Material, Phase, Rotated},
};
use crate::{Master, error::Result};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expiries {
    /// The master's clock, in seconds since 1970 like all times here.
    pub now: i64,
    pub certificates: Vec<Expiry>,
    pub rotation: Option<Unfinished>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unfinished {
    pub of: Rotated,
    pub stage: Phase,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expiry {
    /// Absent for a CA.
    pub node: Option<NodeName>,
    pub name: String,
    pub fingerprint: Digest,
    pub not_before: i64,
    /// Absent for a CA, which never renews by itself.
    pub renew_at: Option<i64>,
    pub not_after: i64,
    pub status: Standing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Valid,
    Due,
    Expired,
    NotYetValid,
}

impl Standing {
    pub(super) fn of(not_before: i64, renew_at: Option<i64>, not_after: i64, now: i64) -> Self {
        match renew_at {
            _ if now < not_before => Self::NotYetValid,
            _ if now >= not_after => Self::Expired,
            Some(renew_at) if now >= renew_at => Self::Due,
            _ => Self::Valid,
        }
    }
}

pub fn list(master: &Master) -> Result<Expiries> {
    let (state, now) = (master.ledger.read(), now());
    let keys = &state.keys;
    let mut authorities = vec![
        ("enrollment-ca", &keys.enrollment),
        ("etcd-ca", &keys.etcd),
        ("front-proxy-ca", &keys.front_proxy),
        ("kubernetes-ca", &keys.kubernetes),
        ("csr-api-ca", &keys.signing),
    ];
    if let Some(Material::Ca { root, signing }) = keys.also_trusted() {
        authorities.extend(match keys.rotating() {
            Some((_, Phase::TrustBoth)) => [("new-kubernetes-ca", root), ("new-csr-api-ca", signing)],
            _ => [("old-kubernetes-ca", root), ("old-csr-api-ca", signing)],
        });
    }
    let expiry = |node: Option<&NodeName>, name: &str, fingerprint, not_before, renew_at, not_after| Expiry {
        node: node.cloned(),
        name: name.into(),
        fingerprint,
        not_before,
        renew_at,
        not_after,
        status: Standing::of(not_before, renew_at, not_after, now),
    };
    let mut certificates = Vec::new();
    for (name, pair) in authorities {
        let ca = read(&pair.certificate)?;
        certificates.push(expiry(None, name, ca.fingerprint(), ca.not_before, None, ca.not_after));
    }
    for (node, record) in &state.records {
        for &Issued { ref profile, fingerprint, not_before, renew_at, not_after, .. } in
            leaves::present(&record.issued)
        {
            certificates.push(expiry(
                Some(node),
                profile,
                fingerprint,
                not_before,
                Some(renew_at),
                not_after,
            ));
        }
    }
    Ok(Expiries { now, certificates, rotation: keys.rotating().map(|(of, stage)| Unfinished { of, stage }) })
}
