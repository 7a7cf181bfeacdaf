//! Signing for a node, and remembering what it was given.

use std::{collections::BTreeMap, time::Duration};

use saltern_model::{
    Digest, NodeName, Plan,
    action::cluster::{Issuer, Profile},
};
use saltern_wire::{certificate::Certificate, now, protocol::IDENTITY_PROFILE};

use crate::{
    error::{Result, fail},
    keys::{DAY, Keys, Pair, read, rotation::Material},
    ledger::{Issued, Ledger, State, Writer},
};

/// Every one of these that is still valid is remembered, so that a removal can block them all.
const KUBELET: &str = "kubelet";
/// From this many on, a node that asks again too soon is given the one that it has.
const PLENTY: usize = 32;
const MAX_UNEXPIRED: usize = 64;
/// Under a clock that runs ahead, certificates seem expired that will be valid again once it is put right.
const EXPIRED_KEPT: usize = 4;

/// The latest of each profile.
pub fn present(issued: &[Issued]) -> impl Iterator<Item = &Issued> {
    issued.iter().map(|leaf| (&leaf.profile, leaf)).collect::<BTreeMap<_, _>>().into_values()
}

/// Signs one of the profiles of the plan released to the node, or its identity.
pub fn sign(ledger: &Ledger, name: &NodeName, profile: &str, public_key: &[u8]) -> Result<String> {
    if profile == IDENTITY_PROFILE {
        let mut ledger = ledger.write();
        let pem = sign_identity(&ledger, name, public_key)?;
        return record(&mut ledger, name, profile, &pem).map(|()| pem);
    }
    let release = ledger.release(name)?;
    let Some((granted, plan)) = release.as_ref().and_then(|it| Some((it.profiles.get(profile)?, &it.plan)))
    else {
        fail!("the plan released to {name} has no such certificate: run highstate");
    };
    let mut ledger = ledger.write();
    let ca = expected_ca(&ledger.keys, granted.issuer, plan);
    if profile == KUBELET
        && let Some(held) = ration(&ledger.node(name)?.1.issued, ca, granted, public_key, now())?
    {
        return Ok(held);
    }
    let lifetime = lifetime(profile, ledger.config.certificate_lifetime);
    let pem = ledger.keys.sign_with(ca, granted, public_key, lifetime)?;
    record(&mut ledger, name, profile, &pem).map(|()| pem)
}

/// The certificate that a node shows the master. The pinned key, not its dates, is what revokes it.
pub fn sign_identity(state: &State, name: &NodeName, public_key: &[u8]) -> Result<String> {
    if state.node(name)?.1.key != Digest::of(public_key) {
        fail!("an identity is renewed only for the key that the node enrolled with");
    }
    let profile = Profile::client(IDENTITY_PROFILE, Issuer::Enrollment, name.as_str(), "");
    state.keys.sign(&profile, public_key, state.config.certificate_lifetime)
}

/// A new identity in place of the one shown, if that is due.
pub fn identity(ledger: &Ledger, name: &NodeName, shown: &str) -> Result<Option<String>> {
    let held = read(shown)?;
    let is_known = {
        let state = ledger.read();
        let record = state.node(name)?.1;
        let is_known = record
            .issued
            .iter()
            .any(|it| it.profile == IDENTITY_PROFILE && it.fingerprint == held.fingerprint());
        if Digest::of(&held.public_key) != record.key
            || !is_known && !held.is_signed_by(&read(&state.keys.enrollment.certificate)?)
        {
            fail!("that is not an identity of {name}");
        }
        is_known
    };
    if held.is_due(now()) {
        return sign(ledger, name, IDENTITY_PROFILE, &held.public_key).map(Some);
    }
    if !is_known {
        record(&mut ledger.write(), name, IDENTITY_PROFILE, shown)?;
    }
    Ok(None)
}

/// Renewing the API server's certificate for kubelets restarts it. That must not be every few minutes,
/// and must come before its certificate to itself expires, a year or more after it started.
pub(super) fn lifetime(profile: &str, configured: Duration) -> Duration {
    match profile {
        "apiserver-kubelet-client" => configured.clamp(DAY, DAY * 365),
        _ => configured,
    }
}

/// A node that a rotation's switch has yet to reach still expects the old CA, and would ask without end.
pub(super) fn expected_ca<'a>(keys: &'a Keys, issuer: Issuer, plan: &Plan) -> &'a Pair {
    let mut bundles = plan.states.iter().filter_map(|state| state.args.get("ca")?.as_str());
    match keys.also_trusted() {
        Some(Material::Ca { root, .. })
            if issuer == Issuer::Kubernetes
                && bundles.any(|bundle| bundle.starts_with(&root.certificate)) =>
        {
            root
        }
        _ => keys.authority(issuer),
    }
}

/// Bounds the kubelet certificates that must be remembered. Returns the one to hand out again, if any.
pub(super) fn ration(
    issued: &[Issued],
    ca: &Pair,
    profile: &Profile,
    public_key: &[u8],
    now: i64,
) -> Result<Option<String>> {
    let unexpired = issued.iter().filter(|leaf| leaf.profile == KUBELET && leaf.not_after > now).count();
    if unexpired < PLENTY {
        return Ok(None);
    }
    let ca = read(&ca.certificate)?;
    let serves = |leaf: Certificate| {
        leaf.public_key == public_key && !leaf.is_due(now) && leaf.is_signed_by(&ca) && leaf.matches(profile)
    };
    let held = issued.iter().filter_map(|leaf| leaf.pem.clone()).find(|pem| read(pem).is_ok_and(serves));
    if held.is_none() && unexpired >= MAX_UNEXPIRED {
        fail!(
            "this node has had {MAX_UNEXPIRED} kubelet certificates that have not expired: remove it and join it again"
        );
    }
    Ok(held)
}

/// Only a kubelet's must be on record before it is handed out. The store may be in etcd, which may be
/// down for want of the very certificate that is asked for.
fn record(ledger: &mut Writer, name: &NodeName, profile: &str, pem: &str) -> Result<()> {
    let mut issued = ledger.node(name)?.1.issued.clone();
    remember(&mut issued, profile, pem, now())?;
    match ledger.update_node(name, |_, record| record.issued = issued) {
        Err(error) if profile != KUBELET => {
            tracing::warn!(node = %name, "its new {profile} certificate is not on record: {error}");
            Ok(())
        }
        other => other,
    }
}

pub fn remember(issued: &mut Vec<Issued>, profile: &str, pem: &str, now: i64) -> Result<()> {
    let leaf = read(pem)?;
    if profile == KUBELET {
        let is_expired = |old: &Issued| old.profile == KUBELET && old.not_after <= now;
        for _ in EXPIRED_KEPT..issued.iter().filter(|old| is_expired(old)).count() {
            issued.iter().position(is_expired).map(|oldest| issued.remove(oldest));
        }
        issued.iter_mut().for_each(|old| old.pem = None);
    } else {
        issued.retain(|old| old.profile != profile);
    }
    issued.push(Issued {
        profile: profile.into(),
        fingerprint: leaf.fingerprint(),
        not_before: leaf.not_before,
        renew_at: leaf.renew_at(),
        not_after: leaf.not_after,
        pem: (profile == KUBELET).then(|| pem.into()),
    });
    Ok(())
}
