//! The durable list of what built-in states made, by which it is removed once no plan wants it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock},
};

use saltern_model::{
    State,
    plan::{Body, Content, Origin},
};
use serde::{Deserialize, Serialize};

use super::durable;
use crate::{
    error::{Context, Failure, Result},
    home::FORMAT,
    sync::lock,
};

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// Oldest first.
    states: Vec<State>,
}

struct Book {
    states: Vec<State>,
    is_saved: bool,
}

pub struct Ledger {
    path: PathBuf,
    /// Read at first need. One that cannot be read is never written over, and stops only pruning.
    book: OnceLock<Result<Mutex<Book>>>,
    /// Held while writing, so that states that wait for one write share the next.
    write_lock: Mutex<()>,
}

impl Ledger {
    pub fn new(state_dir: &Path) -> Self {
        Self { path: state_dir.join("ledger.json"), book: OnceLock::new(), write_lock: Mutex::default() }
    }

    pub fn states(&self) -> Result<Vec<State>> {
        Ok(lock(self.book()?).states.clone())
    }

    pub fn has(&self, state: &State) -> Result<bool> {
        Ok(lock(self.book()?).states.iter().any(|known| is_same(known, state)))
    }

    /// Enters a state, in memory. False if it is not one to enter.
    pub fn note(&self, state: &State) -> bool {
        if !state.origin.builtin || !leaves_something(state) {
            return false;
        }
        let Ok(book) = self.book() else { return false };
        let (entry, book) = (entry(state), &mut *lock(book));
        match book.states.iter_mut().find(|known| is_same(known, state)) {
            Some(known) if *known == entry => return true,
            Some(known) => *known = entry,
            None => book.states.push(entry),
        }
        book.is_saved = false;
        true
    }

    pub fn strike(&self, state: &State) {
        if let Ok(book) = self.book() {
            let mut book = lock(book);
            book.states.retain(|known| !is_same(known, state));
            book.is_saved = false;
        }
    }

    /// Returns once all that was noted is on disk.
    pub fn save(&self) -> Result<()> {
        let Some(Ok(book)) = self.book.get() else { return Ok(()) };
        let _write_lock = lock(&self.write_lock);
        let states = {
            let mut book = lock(book);
            if std::mem::replace(&mut book.is_saved, true) {
                return Ok(());
            }
            book.states.clone()
        };
        serde_json::to_vec(&Stored { format: FORMAT, states })
            .context("encode the ledger")
            .and_then(|bytes| durable::keep(&self.path, &bytes))
            .inspect_err(|_| lock(book).is_saved = false)
    }

    fn book(&self) -> Result<&Mutex<Book>> {
        let open = || read(&self.path).map(|states| Mutex::new(Book { states, is_saved: true }));
        self.book.get_or_init(open).as_ref().map_err(Failure::clone)
    }
}

fn read(path: &Path) -> Result<Vec<State>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.context(format_args!("read {}", path.display()))?,
    };
    match serde_json::from_slice(&bytes) {
        Ok(Stored { format: FORMAT, states }) => Ok(states),
        _ => Err(Failure::Failed(format!(
            "{} is damaged or from a newer saltern, so nothing was pruned: upgrade saltern, or move the \
             file away to start a new one",
            path.display()
        ))),
    }
}

pub fn is_same(a: &State, b: &State) -> bool {
    (&a.module, &a.function, &a.name) == (&b.module, &b.function, &b.name)
}

/// Whether there can be anything to remove. Users, groups and packages stay.
fn leaves_something(state: &State) -> bool {
    let function = state.function.as_str();
    match state.module.as_str() {
        "file" => matches!(function, "managed" | "serialize" | "directory" | "symlink" | "recurse"),
        "service" => matches!(function, "running" | "enabled" | "masked"),
        "sysctl" | "kmod" | "host" | "mount" => matches!(function, "present" | "mounted"),
        "cmd" | "test" | "pkg" | "user" | "group" | "ssh_auth" | "archive" => false,
        "kubeadm" | "kubernetes" | "systemd" => false,
        _ => true,
    }
}

/// Enough of a state to remove what it made: no file bodies, which may be secret.
fn entry(state: &State) -> State {
    let content = match &state.content {
        Content::None => Content::None,
        Content::Tree(files) => {
            Content::Tree(files.keys().map(|name| (name.clone(), Body::default())).collect())
        }
        Content::File(_) | Content::Missing(_) => Content::File(Body::default()),
    };
    State {
        id: state.id.clone(),
        module: state.module.clone(),
        function: state.function.clone(),
        name: state.name.clone(),
        args: state.args.clone(),
        content,
        origin: Origin { sls: state.origin.sls.clone(), builtin: true, ..Origin::default() },
        ..State::default()
    }
}
