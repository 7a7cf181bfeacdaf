use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    sync::LazyLock,
};

use age::secrecy::ExposeSecret;
use tempfile::TempDir;

use super::{
    trees::{Item, Trees},
    *,
};
use crate::error::Result;
use crate::images::ImageFiles;

const DATABASE: &[u8] = b"etcd's database";

/// Only the enrollment CA is read, and a test damages every byte of a backup: so the rest is left empty.
fn small_keys() -> Keys {
    let enrollment = Keys::generate().unwrap().enrollment;
    let none = serde_json::json!({"certificate": "", "key": ""});
    let keys = serde_json::json!({
        "enrollment": enrollment, "kubernetes": none, "etcd": none, "front_proxy": none, "signing": none,
        "service_account": "", "encryption": [],
    });
    serde_json::from_value(keys).unwrap()
}

static OWN_KEYS: LazyLock<Keys> = LazyLock::new(small_keys);

struct Desk {
    root: TempDir,
    contents: Contents,
}

impl Desk {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let states = root.path().join("config/states");
        fs::create_dir_all(states.join(".git")).unwrap();
        fs::create_dir_all(states.join("a long name ".repeat(12))).unwrap();
        fs::write(states.join("run.sh"), "true\n").unwrap();
        fs::set_permissions(states.join("run.sh"), Permissions::from_mode(0o750)).unwrap();
        symlink("run.sh", states.join("alias")).unwrap();
        fs::write(root.path().join("snapshot"), DATABASE).unwrap();
        let about = About {
            cluster: "demo".into(),
            made_at: 1_700_000_000,
            saltern: "0.1.0".into(),
            store_format: 1,
            versions: [("etcd".into(), "3.6.5".into())].into(),
            upgrade: Vec::new(),
        };
        let store = [("keys".into(), store::encode(&*OWN_KEYS))].into();
        let trees = Trees::load(&root.path().join("config")).unwrap();
        Self { root, contents: Contents { about, config: "name: demo\n".into(), store, trees } }
    }

    fn at(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    #[expect(deprecated)]
    fn key(&self, name: &str) -> (Recipients, Identities) {
        let key = age::x25519::Identity::generate();
        fs::write(self.at(name), format!("# a comment\n{}\n", key.to_string().expose_secret())).unwrap();
        (
            Recipients::parse(&[key.to_public().to_string()]).unwrap(),
            Identities::read(&[self.at(name)]).unwrap(),
        )
    }

    fn write(&self, recipients: &Recipients) -> Vec<u8> {
        write(
            &self.at("backup"),
            &self.contents,
            &self.at("snapshot"),
            &ImageFiles::new(&self.at("")),
            recipients,
        )
        .unwrap();
        fs::read(self.at("backup")).unwrap()
    }

    fn read(&self, bytes: &[u8], identities: &Identities) -> Result<(Contents, Vec<u8>)> {
        fs::write(self.at("copy"), bytes).unwrap();
        let mut snapshot = Vec::new();
        read(&self.at("copy"), identities, &mut snapshot).map(|archive| (archive.contents, snapshot))
    }

    fn refusal(&self, bytes: &[u8], identities: &Identities) -> String {
        self.read(bytes, identities).err().expect("it was accepted").to_string()
    }
}

#[test]
fn a_backup_carries_the_added_images() {
    let (desk, layer) = (Desk::new(), Digest::of("layer"));
    ImageFiles::new(&desk.at("")).copy_in(&layer, &b"layer"[..]).unwrap();
    desk.write(&Recipients::default());
    fs::create_dir(desk.at("restored")).unwrap();
    let restored = ImageFiles::new(&desk.at("restored"));
    let found =
        read_with_images(&desk.at("backup"), &Identities::default(), &mut Vec::new(), Some(&restored));
    assert!(found.unwrap().contents == desk.contents);
    assert_eq!(fs::read(restored.path(&layer)).unwrap(), b"layer");
}

#[test]
fn a_backup_reads_back_and_no_damage_to_it_goes_unseen() {
    let desk = Desk::new();
    // Decrypting is slow without optimisation, so there every seventh place is tried.
    for ((recipients, identities), stride) in [(Default::default(), 1), (desk.key("key"), 7)] {
        let good = desk.write(&recipients);
        assert_eq!(fs::metadata(desk.at("backup")).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(desk.read(&good, &identities).unwrap() == (desk.contents.clone(), DATABASE.to_vec()));
        for place in (0..good.len()).rev().step_by(stride) {
            let (mut flipped, mut gapped) = (good.clone(), good.clone());
            flipped[place] ^= 1 << (place % 8);
            gapped.remove(place);
            for bad in [&flipped, &gapped, &good[..place]] {
                assert!(desk.read(bad, &identities).is_err(), "damage at byte {place} passed");
            }
        }
        assert!(desk.refusal(&[&good[..], b"\0"].concat(), &identities).contains("damaged"));
        assert!(desk.refusal(&good.repeat(2), &identities).contains("damaged"));
    }
}

#[test]
fn an_encrypted_backup_needs_its_own_key() {
    let desk = Desk::new();
    let sealed = desk.write(&desk.key("key").0);
    assert!(desk.refusal(&sealed, &Identities::default()).contains("--identity"));
    assert!(desk.refusal(&sealed, &desk.key("other").1).contains("not encrypted to that key"));
    assert!(Identities::read(&[desk.at("snapshot")]).err().unwrap().to_string().contains("age-keygen"));
    let secret = fs::read_to_string(desk.at("key")).unwrap().lines().last().unwrap().to_owned();
    assert!(!Recipients::parse(std::slice::from_ref(&secret)).err().unwrap().to_string().contains(&secret));
}

#[test]
fn a_newer_or_foreign_file_is_refused_as_such() {
    let (mut desk, none) = (Desk::new(), Identities::default());
    let mut newer = desk.write(&Recipients::default());
    newer[HEAD.len()] += 1;
    assert!(desk.refusal(&newer, &none).contains("install a newer one"));
    desk.contents.about.store_format = crate::STORE_FORMAT + 1;
    assert!(desk.refusal(&desk.write(&Recipients::default()), &none).contains("is newer"));
    assert!(desk.refusal(&[b'x'; 512], &none).contains("not a saltern backup"));
}

#[test]
fn nothing_may_lie_outside_the_trees() {
    let folder = Item::Folder { mode: 0o755 };
    let trees = [("states".into(), folder.clone()), ("states/link".into(), Item::Link("elsewhere".into()))];
    assert!(Trees::checked(trees.clone().into()).is_ok());
    for stray in ["other", "/states", "states/..", "states/link/inside", "states/no/folder"] {
        let items = trees.clone().into_iter().chain([(stray.into(), folder.clone())]);
        assert!(Trees::checked(items.collect()).is_err(), "{stray}");
    }
}

#[test]
fn trees_come_back_as_they_were_and_others_are_moved_aside() {
    let desk = Desk::new();
    fs::create_dir_all(desk.at("new/pillar")).unwrap();
    fs::write(desk.at("new/pillar/top.sls"), "mine").unwrap();
    let moved = desk.contents.trees.install(&desk.at("new")).unwrap();
    assert_eq!(fs::read(moved[0].join("top.sls")).unwrap(), b"mine");
    assert!(Trees::load(&desk.at("new")).unwrap() == desk.contents.trees);
    assert!(!desk.at("new/states/.git").exists());
    assert!(desk.contents.trees.install(&desk.at("new")).unwrap().is_empty());
}

#[test]
fn only_this_clusters_own_backup_is_replaced() {
    let (ours, mut theirs) = (Desk::new(), Desk::new());
    theirs.contents.store.insert("keys".into(), store::encode(&small_keys()));
    let (plain, sealed) = (Recipients::default(), ours.key("key").0);
    let own = [&plain, &sealed, &plain].map(|recipients| ours.write(recipients));

    let strange_age = b"age-encryption.org/v1\n-> X25519 keys\n".to_vec();
    let cut_short = own[0][..own[0].len() - 1].to_vec();
    for strange in [theirs.write(&plain), theirs.write(&sealed), strange_age, cut_short, Vec::new()] {
        fs::write(ours.at("backup"), &strange).unwrap();
        let refusal = write(
            &ours.at("backup"),
            &ours.contents,
            &ours.at("snapshot"),
            &ImageFiles::new(&ours.at("")),
            &plain,
        )
        .unwrap_err();
        assert!(refusal.to_string().contains("not a backup"), "{refusal}");
        assert_eq!(fs::read(ours.at("backup")).unwrap(), strange);
    }
    fs::write(ours.at("backup"), &own[0]).unwrap();
    symlink("backup", ours.at("link")).unwrap();
    for path in ["link", "config", "absent/backup"] {
        assert!(check_destination(&ours.at(path), OWN_KEYS.fingerprint().unwrap()).is_err(), "{path}");
    }
}

#[test]
fn a_write_that_fails_leaves_the_earlier_backup_and_no_draft() {
    let desk = Desk::new();
    let good = desk.write(&Recipients::default());
    let names = || fs::read_dir(desk.at("")).unwrap().count();
    let before = names();
    let of_killed_master = format!(".saltern-{}.partial-0-0", OWN_KEYS.fingerprint().unwrap().short());
    fs::write(desk.at(&of_killed_master), "").unwrap();
    assert!(
        write(
            &desk.at("backup"),
            &desk.contents,
            &desk.at("absent"),
            &ImageFiles::new(&desk.at("")),
            &Recipients::default()
        )
        .is_err()
    );
    assert_eq!((fs::read(desk.at("backup")).unwrap(), names()), (good, before));
}

#[test]
fn one_copy_of_the_key_file_opens_every_backup_to_the_clusters_own_key() {
    let desk = Desk::new();
    let (first, standby) = (desk.at("first"), desk.at("standby"));
    let file = BackupKey::of(&OWN_KEYS).unwrap().keep(&first).unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let rotated = OWN_KEYS.begin(saltern_api::Rotated::EncryptionKey).unwrap();
    let sealed = desk.write(&BackupKey::of(&rotated).unwrap().recipients(&standby).unwrap());
    assert_eq!(fs::read(&file).unwrap(), fs::read(standby.join(KEY_FILE)).unwrap());
    assert!(desk.refusal(&sealed, &Identities::default()).contains(KEY_FILE));

    // The host is reset, and becomes the master of another cluster.
    BackupKey::of(&small_keys()).unwrap().keep(&first).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap().matches("AGE-SECRET-KEY-").count(), 2);
    assert!(desk.read(&sealed, &Identities::read(&[file]).unwrap()).is_ok());
}

/// These were put together with GNU tar, zstd and age 1.1.1, as the manual describes the format.
#[test]
fn format_1_stays_readable() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/archive/fixtures");
    let identities = Identities::read(&[fixtures.join("test-identity.txt")]).unwrap();
    for name in ["format-1.backup", "format-1.backup.age"] {
        let mut snapshot = Vec::new();
        let found = read(&fixtures.join(name), &identities, &mut snapshot).unwrap().contents;
        let made = Desk::new().contents;
        assert_eq!((found.about, found.config), (made.about, made.config));
        assert_eq!(found.store, [("keys".into(), b"\"the keys\"".to_vec())].into());
        assert_eq!((found.trees.files(), snapshot.as_slice()), (2, DATABASE));
    }
}
