use std::{path::Path, time::Duration};

use rcgen::{KeyPair, PublicKeyData};
use saltern_api::{Rotated, Stage, Validity, Visitor};
use saltern_model::{
    Digest, NodeName, Plan, State,
    action::cluster::{Issuer, Profile},
};
use saltern_wire::{
    now,
    protocol::{IDENTITY_PROFILE, Request},
    quic::{self, Credentials},
};
use serde_json::json;
use time::OffsetDateTime;

use super::{leaves, visitor};
use crate::{
    Error, Listening, Settings,
    error::Result,
    keys::{
        DAY, Keys, Pair, read,
        tests::{YEAR, kubelet, stages},
    },
    ledger::{Issued, Record},
};

/// A certificate from a master whose clock is `years` off.
fn skewed(ca: &Pair, profile: &Profile, key: &KeyPair, years: i64) -> String {
    let then = OffsetDateTime::now_utc() + time::Duration::days(365 * years);
    ca.sign(profile, &key.subject_public_key_info(), then, YEAR).unwrap()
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
    let standing = |leaf: &Issued| Validity::of(leaf.not_before, Some(leaf.renew_at), leaf.not_after, now());
    let standings: Vec<_> = issued.iter().map(standing).collect();
    assert_eq!(standings[2..], [Validity::Expired, Validity::Valid, Validity::NotYetValid]);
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
