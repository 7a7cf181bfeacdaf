//! What each release's agent kept opens whole. An archive in `releases/` is the state directory of a
//! lab's `w1`, with one report in its outbox. Add one for each release, and never change one.

use std::{
    fs::{self, File},
    path::Path,
};

use saltern_model::{Peers, action::Action};
use saltern_wire::protocol::OwnRun;

use super::ledger::Ledger;
use crate::home::{Enrollment, Home, Kept, Key};

#[test]
fn the_state_of_each_release_opens_whole() {
    let archives = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/executor/releases")).unwrap();
    for packed in archives {
        let folder = tempfile::tempdir().unwrap();
        let archive = zstd::Decoder::new(File::open(packed.unwrap().path()).unwrap()).unwrap();
        tar::Archive::new(archive).unpack(folder.path()).unwrap();
        let home = Home(folder.path().into());

        assert!(home.read::<Key>().unwrap().is_some() && home.read::<Peers>().unwrap().is_some());
        assert_eq!(home.read::<Enrollment>().unwrap().unwrap().name.to_string(), "w1");
        assert_eq!(home.read::<Vec<OwnRun>>().unwrap().unwrap().len(), 1);
        let plan = home.read::<Kept>().unwrap().unwrap().plan;
        for states in [plan.states, Ledger::new(&home.0).states().unwrap()] {
            assert!(states.iter().any(|state| state.module == "service" && state.name == "kubelet"));
            for state in &states {
                assert!(Action::parse(state).is_ok(), "{} is no longer understood", state.id);
            }
        }
    }
}
