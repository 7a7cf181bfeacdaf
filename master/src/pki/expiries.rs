//! When each certificate expires, from the master's own records: it needs no node and no API.

use saltern_api::{Expiries, Expiry, Phase, Unfinished, Validity};
use saltern_model::NodeName;
use saltern_wire::now;

use super::leaves;
use crate::{
    error::Result,
    keys::{read, rotation::Material},
    ledger::{Issued, State},
};

pub fn list(state: &State) -> Result<Expiries> {
    let (keys, now) = (&state.keys, now());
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
        status: Validity::of(not_before, renew_at, not_after, now),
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
