use std::{
    fs::{self, Permissions},
    io::Write,
    ops::Range,
    os::unix::fs::{MetadataExt, PermissionsExt},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::unistd::geteuid;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PublicKeyData, SubjectPublicKeyInfo};
use saltern_model::{
    State,
    action::cluster::{Issuer, Profile},
    bundle::Blob,
};
use saltern_wire::{certificate::Certificate, now};
use serde_json::json;

use crate::{
    error::Result,
    executor::Options,
    host::{NoMaster, Supplier},
    resource::{
        fixture::{Build, Machine, plan, state},
        tests::{fails, keeps_the_contract},
    },
};

const DAY: i64 = 24 * 60 * 60;

/// Stands in for the master, for one profile.
#[derive(Clone)]
struct Authority {
    key: Arc<KeyPair>,
    certificate: String,
    profile: Profile,
    /// When what it signs is valid, in days from now.
    days: Range<i64>,
}

impl Supplier for Authority {
    fn fetch(&self, blob: &Blob, offset: u64, sink: &mut dyn Write) -> Result<()> {
        NoMaster.fetch(blob, offset, sink)
    }

    fn sign(&self, profile: &str, public_key: &[u8]) -> Result<String> {
        assert_eq!(profile, self.profile.name);
        let day = |day| {
            rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(i64::unsigned_abs(now() + day * DAY))
        };
        let mut params = CertificateParams::new(self.profile.dns_names.clone()).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, &self.profile.common_name);
        (params.not_before, params.not_after) = (day(self.days.start), day(self.days.end));
        let issuer = rcgen::Issuer::from_ca_cert_pem(&self.certificate, &*self.key).unwrap();
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(public_key).unwrap(), &issuer).unwrap().pem())
    }
}

impl Authority {
    fn new() -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::default().self_signed(&key).unwrap().pem();
        let profile = Profile::server("leaf", Issuer::Kubernetes, "w1", vec!["w1".into()], vec![]);
        Self { key: Arc::new(key), certificate, profile, days: -1..365 }
    }

    /// Becomes the machine's master, and gives the state for `leaf.crt` and `leaf.key`.
    fn pair(&self, machine: &mut Machine) -> State {
        let mut state = self.state(machine, "pki.certificate", "leaf.crt");
        state.args.insert("key".into(), machine.path("leaf.key").into());
        state
    }

    /// Likewise, for `leaf.conf`.
    fn kubeconfig(&self, machine: &mut Machine) -> State {
        let mut state = self.state(machine, "pki.kubeconfig", "leaf.conf");
        state.args.insert("server".into(), "https://api.example:6443".into());
        state.args.insert("cluster".into(), "a: \"b\"\n# c".into());
        state
    }

    fn state(&self, machine: &mut Machine, function: &str, name: &str) -> State {
        machine.supplier = Arc::new(self.clone());
        let args = json!({"profile": self.profile, "ca": self.certificate, "user": geteuid().to_string()});
        state(function, &machine.path(name), args)
    }

    #[track_caller]
    fn has_issued(&self, certificate: &str, key: &str) {
        let [leaf, ca] =
            [certificate, &self.certificate].map(|pem| Certificate::from_pem(pem.as_bytes()).unwrap());
        assert!(leaf.is_signed_by(&ca) && leaf.matches(&self.profile) && !leaf.is_due(now()));
        assert_eq!(leaf.public_key, KeyPair::from_pem(key).unwrap().subject_public_key_info());
    }
}

fn pair_of(machine: &Machine) -> [String; 2] {
    ["leaf.crt", "leaf.key"].map(|name| machine.read(name).unwrap())
}

fn mode(machine: &Machine, name: &str) -> u32 {
    fs::metadata(machine.path(name)).unwrap().mode() & 0o7777
}

fn chmod(machine: &Machine, name: &str, mode: u32) {
    fs::set_permissions(machine.path(name), Permissions::from_mode(mode)).unwrap();
}

/// The preview gives the reason, and an apply mends it.
#[track_caller]
fn is_mended(machine: &Machine, state: &State, reason: &str) {
    let changes = json!(machine.preview(&plan([state.clone()])).results[0].changes).to_string();
    assert!(changes.contains(reason) && !changes.contains("PRIVATE KEY"), "{changes}");
    keeps_the_contract(machine, state.clone());
}

#[test]
fn a_damaged_pair_is_issued_again_and_a_sound_key_is_kept() {
    let (mut machine, authority) = (Machine::new(), Authority::new());
    let state = authority.pair(&mut machine);
    keeps_the_contract(&machine, state.clone());
    assert_eq!(["leaf.crt", "leaf.key"].map(|name| mode(&machine, name)), [0o644, 0o600]);

    let other_key = KeyPair::generate().unwrap().serialize_pem();
    for (file, bytes, reason, keeps_key) in [
        ("leaf.crt", &b"\xff not text"[..], "it is missing or damaged", true),
        ("leaf.key", other_key.as_bytes(), "it is not for its key", true),
        ("leaf.key", &other_key.as_bytes()[..60], "its key is missing or damaged", false),
    ] {
        machine.write(file, bytes);
        let key_before = machine.read("leaf.key").unwrap();
        is_mended(&machine, &state, reason);
        let [certificate, key] = pair_of(&machine);
        authority.has_issued(&certificate, &key);
        assert_eq!(key == key_before, keeps_key, "{reason}");
    }
}

#[test]
fn a_certificate_follows_its_names_its_ca_and_its_age() {
    let wanted = Authority::new();
    let other_names = Profile { dns_names: vec!["w1".into(), "former".into()], ..wanted.profile.clone() };
    for (former, reason) in [
        (Authority { profile: other_names, ..wanted.clone() }, "its names have changed"),
        (Authority::new(), "another CA signed it"),
        (Authority { days: -70..30, ..wanted.clone() }, "due for renewal"),
    ] {
        let mut machine = Machine::new();
        let state = former.pair(&mut machine);
        assert!(machine.apply(&plan([state])).succeeded());
        let state = wanted.pair(&mut machine);
        is_mended(&machine, &state, reason);
        let [certificate, key] = pair_of(&machine);
        wanted.has_issued(&certificate, &key);
    }
}

#[test]
fn a_leaf_from_a_wrong_clock_is_renewed_and_a_sound_one_only_on_request() {
    let (mut machine, authority) = (Machine::new(), Authority::new());
    let state = authority.pair(&mut machine);
    keeps_the_contract(&machine, state.clone());
    let key = KeyPair::from_pem(&pair_of(&machine)[1]).unwrap().subject_public_key_info();
    for (days, reason) in [(400..765, "a clock that ran ahead"), (-765..-400, "it has expired")] {
        machine.write("leaf.crt", Authority { days, ..authority.clone() }.sign("leaf", &key).unwrap());
        is_mended(&machine, &state, reason);
    }
    for all in [false, true] {
        let before = pair_of(&machine);
        let options = crate::node::options(saltern_wire::protocol::Scope::Renewal { all });
        assert!(machine.run(&plan([state.clone()]), false, options, &|_| {}).succeeded());
        assert_eq!(pair_of(&machine) != before, all);
    }
}

#[test]
fn with_no_master_permissions_are_mended_and_a_lost_certificate_is_an_error() {
    let mut machine = Machine::new();
    let state = Authority::new().pair(&mut machine);
    keeps_the_contract(&machine, state.clone());
    let before = pair_of(&machine);
    machine.supplier = Arc::new(NoMaster);

    chmod(&machine, "leaf.key", 0o644);
    chmod(&machine, "leaf.crt", 0o666);
    is_mended(&machine, &state, "0600");
    assert_eq!(pair_of(&machine), before);

    fs::remove_file(machine.path("leaf.crt")).unwrap();
    fails(&machine, state, "only the master can issue the leaf certificate");
    assert_eq!(machine.read("leaf.key").unwrap(), before[1]);
}

#[test]
fn a_certificate_that_is_not_valid_by_this_clock_never_replaces_the_old_one() {
    let (mut machine, authority) = (Machine::new(), Authority::new());
    let state = Authority { days: -70..30, ..authority.clone() }.pair(&mut machine);
    assert!(machine.apply(&plan([state])).succeeded());
    let before = pair_of(&machine);
    for days in [1..365, -365..-1] {
        let state = Authority { days, ..authority.clone() }.pair(&mut machine);
        fails(&machine, state, "not valid by this node's clock");
        assert_eq!(pair_of(&machine), before);
    }
}

#[test]
fn an_edited_kubeconfig_is_rewritten_around_its_credentials() {
    let (mut machine, authority) = (Machine::new(), Authority::new());
    let state = authority.kubeconfig(&mut machine);
    keeps_the_contract(&machine, state.clone());
    let text = machine.read("leaf.conf").unwrap();
    let field = |name| {
        let encoded = text.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap();
        String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
    };
    authority.has_issued(&field("client-certificate-data: "), &field("client-key-data: "));
    assert_eq!(field("certificate-authority-data: "), authority.certificate);
    assert!(text.contains(r#"current-context: "a: \"b\"\n# c""#), "{text}");

    machine.supplier = Arc::new(NoMaster);
    machine.write("leaf.conf", text.replace("api.example", "elsewhere.example"));
    is_mended(&machine, &state, "the same credentials");
    chmod(&machine, "leaf.conf", 0o644);
    is_mended(&machine, &state, "0600");
    assert_eq!((machine.read("leaf.conf").unwrap(), mode(&machine, "leaf.conf")), (text.clone(), 0o600));

    machine.supplier = Arc::new(authority);
    machine.write("leaf.conf", &text[..text.len() / 2]);
    is_mended(&machine, &state, "its key is missing or damaged");
}

#[test]
fn keys_go_when_the_plan_no_longer_wants_them() {
    let (mut machine, authority) = (Machine::new(), Authority::new());
    let wanted = plan([authority.pair(&mut machine).builtin(), authority.kubeconfig(&mut machine).builtin()]);
    for (plan, exist) in [(wanted, true), (plan([]), false)] {
        assert!(
            machine.run(&plan, false, Options { prune: true, ..Options::default() }, &|_| {}).succeeded()
        );
        assert_eq!(
            ["leaf.crt", "leaf.key", "leaf.conf"].map(|name| machine.read(name).is_some()),
            [exist; 3]
        );
    }
}
