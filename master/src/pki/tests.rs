use std::path::Path;

use saltern_api::{Phase, Rotated, Stage, Standing, Visitor};
use saltern_model::{NodeName, Plan, State};
use saltern_wire::{
    now,
    protocol::{IDENTITY_PROFILE, Request},
    quic::{self, Credentials},
};
use serde_json::json;

use super::*;
use crate::{Listening, Settings, ledger::Record};

const YEAR: Duration = DAY.saturating_mul(365);

fn kubelet() -> Profile {
    Profile::client("kubelet", Issuer::Kubernetes, "system:node:w1", "system:nodes")
}

/// A certificate from a master whose clock is `years` off.
fn skewed(ca: &Pair, profile: &Profile, key: &KeyPair, years: i64) -> String {
    let then = OffsetDateTime::now_utc() + time::Duration::days(365 * years);
    ca.sign(profile, &key.subject_public_key_info(), then, YEAR).unwrap()
}

/// The keys before a rotation, at each stage and after it, each as read back from a store.
fn stages(what: Rotated) -> Vec<Keys> {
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
fn a_node_is_signed_for_by_the_ca_that_its_plan_expects_until_that_is_dropped() {
    let all = stages(Rotated::Ca);
    let signer = |master: usize, node: usize| {
        let args = [("ca".to_owned(), json!(all[node].trusted(Issuer::Kubernetes)))].into_iter().collect();
        let plan = Plan { states: vec![State { args, ..State::default() }], ..Plan::default() };
        leaves::expected_ca(&all[master], Issuer::Kubernetes, &plan).certificate.clone()
    };
    let (old, new) = (all[0].kubernetes.certificate.as_str(), all[4].kubernetes.certificate.as_str());
    assert_eq!([signer(1, 0), signer(1, 1), signer(2, 1)], [old; 3]);
    assert_eq!([signer(2, 2), signer(3, 2), signer(3, 1)], [new; 3]);
}

#[test]
fn a_node_that_asks_without_end_neither_fills_the_record_nor_is_locked_out() {
    let (keys, key, mut issued) = (Keys::generate().unwrap(), KeyPair::generate().unwrap(), Vec::new());
    let mut ask = |key: &KeyPair| -> Result<usize> {
        if leaves::ration(&issued, &keys.kubernetes, &kubelet(), &key.subject_public_key_info(), now())?
            .is_none()
        {
            leaves::remember(&mut issued, "kubelet", &skewed(&keys.kubernetes, &kubelet(), key, 0), now())?;
        }
        Ok(issued.len())
    };
    assert_eq!((0..100).map(|_| ask(&key).unwrap()).max(), Some(32));
    assert_eq!((0..100).map_while(|_| ask(&KeyPair::generate().unwrap()).ok()).last(), Some(64));
}

#[test]
fn a_clock_that_ran_ahead_makes_the_master_forget_no_kubelet_certificate_in_use() {
    let (keys, key, mut issued) = (Keys::generate().unwrap(), KeyPair::generate().unwrap(), Vec::new());
    for years in (-20..=0).chain([5]) {
        let pem = skewed(&keys.kubernetes, &kubelet(), &key, years);
        leaves::remember(&mut issued, "kubelet", &pem, now() + years * YEAR.as_secs().cast_signed()).unwrap();
    }
    let standing =
        |leaf: &leaves::Issued| Standing::of(leaf.not_before, Some(leaf.renew_at), leaf.not_after, now());
    let standings: Vec<_> = issued.iter().map(standing).collect();
    assert_eq!(standings[2..], [Standing::Expired, Standing::Valid, Standing::NotYetValid]);
}

#[test]
fn a_ca_made_under_a_wrong_clock_is_valid_once_the_clock_is_right() {
    for year in [1970, 2100] {
        let params = ca_params("ca", BasicConstraints::Unconstrained, rcgen::date_time_ymd(year, 1, 1));
        assert!((params.not_before..params.not_after).contains(&OffsetDateTime::now_utc()));
    }
}

#[test]
fn the_api_server_is_restarted_neither_every_minute_nor_never() {
    let minute = Duration::from_secs(60);
    assert_eq!(
        [minute, YEAR * 9].map(|given| leaves::lifetime("apiserver-kubelet-client", given)),
        [DAY, YEAR]
    );
    assert_eq!(leaves::lifetime("apiserver", minute), minute);
}

#[test]
fn a_visitor_has_every_group_and_cannot_be_a_component_or_stay_long() {
    let keys = Keys::generate().unwrap();
    let visitor = Visitor {
        user: "zoë, o=ops".into(),
        groups: ["a", "b", "c"].map(String::from).into(),
        ttl_seconds: 3600,
        server: None,
        public_key: KeyPair::generate().unwrap().subject_public_key_info(),
    };
    let leaf = read(&visitor::sign(&keys, &visitor).unwrap()).unwrap();
    assert!(leaf.is_signed_by(&read(&keys.kubernetes.certificate).unwrap()));
    assert_eq!((&leaf.common_name, leaf.not_after - leaf.renew_at()), (&visitor.user, 1200));
    let (_, parsed) = x509_parser::parse_x509_certificate(leaf.der()).unwrap();
    let groups: Vec<_> = parsed.subject().iter_organization().map(|group| group.as_str().unwrap()).collect();
    assert_eq!(groups, visitor.groups);
    for bad in [
        Visitor { user: "system:node:w1".into(), ..visitor.clone() },
        Visitor { groups: vec![String::new()], ..visitor.clone() },
        Visitor { ttl_seconds: u64::MAX, ..visitor },
    ] {
        assert!(matches!(visitor::sign(&keys, &bad), Err(Error::Usage(_))));
    }
}

fn listening(folder: &Path) -> Listening {
    crate::initialize(folder).unwrap();
    let settings = Settings {
        state_dir: folder.into(),
        config_dir: folder.into(),
        admin_socket: folder.join("admin.sock"),
        identity: || None,
        listen: ([127, 0, 0, 1], 0).into(),
    };
    Listening::open(settings).unwrap()
}

#[tokio::test]
async fn an_identity_that_is_out_of_date_renews_itself_and_does_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let listening = listening(folder.path());
    let master = listening.master.clone();
    let (name, key): (NodeName, _) = ("w1".parse().unwrap(), KeyPair::generate().unwrap());
    let record =
        Record { key: Digest::of(key.subject_public_key_info()), stage: Stage::Joined, ..Record::default() };
    master.ledger.write().put_node(&name, Default::default(), record, vec![]).unwrap();
    let keys = master.ledger.read().keys.clone();
    let profile = Profile::client(IDENTITY_PROFILE, Issuer::Enrollment, "w1", "");

    let ask = async |chain: &str, key: &KeyPair, request: Request| {
        let credentials = Credentials { chain, key: &key.serialize_pem() };
        let connection =
            quic::connect(&[master.settings.listen], keys.fingerprint().unwrap(), Some(credentials)).await?;
        let answer = quic::ask::<Option<String>>(&connection, &request).await;
        connection.close(0u32.into(), b"");
        answer
    };
    let show = async |pem: &str, key| ask(pem, key, Request::Identity { certificate: pem.into() }).await;
    let sign =
        || Request::Sign { profile: IDENTITY_PROFILE.into(), public_key: key.subject_public_key_info() };
    let other = KeyPair::generate().unwrap();
    let node = async {
        for years in [-3, 3] {
            let stale = skewed(&keys.enrollment, &profile, &key, years);
            assert!(ask(&stale, &key, sign()).await.unwrap_err().to_string().contains("out of date"));
            let renewed = show(&stale, &key).await.unwrap().unwrap();
            assert_eq!(show(&renewed, &key).await.unwrap(), None);
            assert!(ask(&renewed, &key, sign()).await.is_ok());
        }
        let replaced = show(&skewed(&keys.enrollment, &profile, &other, -3), &other).await;
        assert!(replaced.unwrap_err().to_string().contains("does not know"));
        assert!(show(&skewed(&keys.etcd, &profile, &key, -3), &key).await.is_err());

        master.ledger.write().update_node(&name, |_, record| record.stage = Stage::Revoked).unwrap();
        let removed = show(&skewed(&keys.enrollment, &profile, &key, -3), &key).await;
        assert!(removed.unwrap_err().to_string().contains("does not know"));
    };
    listening.serve(node).await;
}
