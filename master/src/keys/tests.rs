use saltern_api::{Phase, Rotated};
use serde_json::json;

use super::*;

pub const YEAR: Duration = DAY.saturating_mul(365);

pub fn kubelet() -> Profile {
    Profile::client("kubelet", Issuer::Kubernetes, "system:node:w1", "system:nodes")
}

/// The keys before a rotation, at each stage and after it, each as read back from a store.
pub fn stages(what: Rotated) -> Vec<Keys> {
    let mut all = vec![Keys::generate().unwrap()];
    all.push(all[0].begin(what).unwrap());
    while let Some(last) = all.last().filter(|keys| keys.rotation.is_some()) {
        all.push(serde_json::from_value(json!(last.advance().unwrap())).unwrap());
    }
    all
}

/// What a node signs or encrypts with, and all that it accepts.
fn used_and_accepted(keys: &Keys, what: Rotated) -> (Vec<String>, String) {
    let node::Keys { public, shared } = keys.for_pillar().unwrap();
    match what {
        Rotated::EncryptionKey => {
            (vec![json!(shared.encryption_keys[0]).to_string()], json!(shared.encryption_keys).to_string())
        }
        Rotated::ServiceAccountKey => (
            vec![service_account_pair(&shared.service_account_key).unwrap().public_key_pem()],
            public.service_account_keys,
        ),
        Rotated::Ca => {
            assert!(public.kubernetes_ca.starts_with(&keys.kubernetes.certificate));
            assert!(read(&public.signing_ca).unwrap().is_signed_by(&read(&public.kubernetes_ca).unwrap()));
            (
                vec![keys.kubernetes.certificate.clone(), public.signing_ca],
                public.kubernetes_ca + &public.trusted_signing_cas,
            )
        }
    }
}

#[test]
fn a_leaf_says_what_its_profile_says_under_its_own_ca_alone() {
    let keys = Keys::generate().unwrap();
    let profile =
        Profile::server("x", Issuer::Etcd, "cp1", vec!["cp1".into()], vec!["2001:db8::1".parse().unwrap()]);
    let leaf = read(&keys.issue(&profile, Duration::from_secs(90)).unwrap().certificate).unwrap();
    assert!(leaf.matches(&profile));
    assert!(!leaf.matches(&Profile { addresses: vec![], ..profile }));
    assert!(leaf.is_signed_by(&read(&keys.etcd.certificate).unwrap()));
    assert!(!leaf.is_signed_by(&read(&keys.kubernetes.certificate).unwrap()));
    assert_eq!(leaf.not_after - leaf.renew_at(), 30);
}

#[test]
fn cas_and_leaves_have_keys_on_the_fast_curve() {
    let keys = Keys::generate().unwrap();
    let leaf = keys.issue(&kubelet(), YEAR).unwrap();
    for pair in [&keys.enrollment, &keys.kubernetes, &keys.etcd, &leaf] {
        assert_eq!(KeyPair::from_pem(pair.key.expose()).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }
}

#[test]
fn no_root_key_can_reach_a_pillar() {
    let all = stages(Rotated::Ca);
    let visible = all.iter().map(|keys| keys.for_pillar().unwrap());
    let text: String = visible.map(|keys| json!((keys.public, keys.shared)).to_string()).collect();
    for root in
        [&all[0].enrollment, &all[0].kubernetes, &all[0].etcd, &all[0].front_proxy, &all[4].kubernetes]
    {
        assert!(!text.contains(root.key.expose().lines().nth(2).unwrap()));
    }
}

#[test]
fn nodes_one_stage_apart_accept_each_other_and_in_the_end_the_old_is_refused() {
    for what in [Rotated::EncryptionKey, Rotated::ServiceAccountKey, Rotated::Ca] {
        let all = stages(what);
        let phases: Vec<_> = all.iter().filter_map(|keys| keys.phase_of(what).unwrap()).collect();
        assert_eq!(phases, Phase::ALL);
        let seen: Vec<_> = all.iter().map(|keys| used_and_accepted(keys, what)).collect();
        let accepts = |one: usize, other: usize| seen[other].0.iter().any(|key| seen[one].1.contains(key));
        let wholly = |one: usize, other: usize| seen[other].0.iter().all(|key| seen[one].1.contains(key));
        assert!((1..seen.len()).all(|at| wholly(at, at - 1) && wholly(at - 1, at)), "{what}");
        assert!(!accepts(3, 0) && !accepts(4, 0), "{what}");
        assert_eq!(all[0].outgoing_key_id().unwrap(), all[2].outgoing_key_id().unwrap());
    }
}

#[test]
fn one_rotation_must_end_before_another_begins() {
    let keys = Keys::generate().unwrap().begin(Rotated::EncryptionKey).unwrap();
    assert!(keys.phase_of(Rotated::Ca).unwrap_err().to_string().contains("certs rotate encryption-key"));
}

#[test]
fn a_new_server_shows_a_bridge_from_the_old_ca_and_a_client_does_not() {
    let all = stages(Rotated::Ca);
    let server = Profile::server("apiserver", Issuer::Kubernetes, "api", vec!["kubernetes".into()], vec![]);
    let chain = |profile| pem::parse_many(all[4].issue(profile, DAY).unwrap().certificate).unwrap();
    let shown: Vec<_> =
        chain(&server).iter().map(|pem| Certificate::from_der(pem.contents()).unwrap()).collect();
    assert!(
        shown[0].is_signed_by(&shown[1])
            && shown[1].is_signed_by(&read(&all[0].kubernetes.certificate).unwrap())
    );
    assert_eq!(chain(&kubelet()).len(), 1);
}

#[test]
fn a_ca_made_under_a_wrong_clock_is_valid_once_the_clock_is_right() {
    for year in [1970, 2100] {
        let params = ca_params("ca", BasicConstraints::Unconstrained, rcgen::date_time_ymd(year, 1, 1));
        assert!((params.not_before..params.not_after).contains(&OffsetDateTime::now_utc()));
    }
}
