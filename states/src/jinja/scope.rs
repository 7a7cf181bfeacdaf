//! What a template can see of a node.

use std::{
    fmt,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize},
    },
};

use indexmap::IndexSet;
use minijinja::{State, Value, value::Object};
use saltern_model::{Digest, Redactor, Secret};
use serde_json::{Value as Json, json};

use super::{
    Engine,
    args::{Result, fail},
    encodings,
    functions::Salt,
    syntax, values,
};
use crate::{
    Inquiry, Node,
    data::TypedKeys,
    files::{Files, folder_of},
    lint::Notes,
    room::Room,
};

const VARIABLE: &str = "_saltern_scope";

pub struct Scope {
    pub id: String,
    pub grains: Value,
    pub pillar: Value,
    pub opts: Value,
    pub mine: Arc<Vec<(String, Json)>>,
    pub files: Arc<Files>,
    pub secrets: Secrets,
    pub discreet: bool,
    pub on_master: bool,
    /// How many calls of `slsutil.renderer` are under way.
    pub nesting: AtomicUsize,
    pub inquiry: Option<Arc<Inquiry>>,
    pub is_in_top: AtomicBool,
    /// How many times chance has been called on.
    pub draws: AtomicUsize,
    pub notes: Option<Arc<Notes>>,
    keys: Mutex<TypedKeys>,
    rendered: Room,
}

impl Scope {
    pub fn new(engine: &Engine, node: &Node, pillar: &Json, keys: TypedKeys, secrets: &Secrets) -> Self {
        let map = |data: &Json| {
            if data.is_null() { values::dict([]) } else { values::from_typed_json("", data, &keys) }
        };
        let opts = json!({
            "id": node.id,
            "__cli": if node.on_master { "salt-minion" } else { "salt-call" },
            "file_client": if node.on_master { "remote" } else { "local" },
            "saltenv": null,
            "pillarenv": null,
            "renderer": "jinja|yaml",
            "root_dir": "/",
            "cachedir": "/var/cache/salt/minion",
            "config_dir": "/etc/salt",
            "user": "root",
            "hash_type": "sha256",
            "test": false,
        });
        Self {
            id: node.id.clone(),
            grains: map(&node.grains),
            pillar: map(pillar),
            opts: map(&opts),
            mine: node.mine.clone(),
            files: engine.files.clone(),
            secrets: secrets.clone(),
            discreet: engine.discreet,
            on_master: node.on_master,
            nesting: AtomicUsize::new(0),
            inquiry: node.inquiry.clone(),
            is_in_top: AtomicBool::new(false),
            draws: AtomicUsize::new(0),
            notes: engine.notes.clone(),
            keys: keys.into(),
            rendered: Room::new("all that is rendered for one node"),
        }
    }

    /// Counts what a template has made. Even nothing counts, so that rendering cannot go on for ever.
    pub fn keep(&self, bytes: usize) -> crate::error::Result<()> {
        self.rendered.take(bytes.max(1 << 10))
    }

    /// Those of the pillar, and of each SLS so far.
    pub fn typed_keys(&self) -> MutexGuard<'_, TypedKeys> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn of(state: &State) -> Result<Arc<Self>> {
        let scope = state.lookup(VARIABLE).and_then(|scope| scope.downcast_object());
        scope.ok_or_else(|| fail(format!("the name {VARIABLE} is reserved")))
    }

    pub fn variables(
        self: &Arc<Self>,
        sls: &str,
        path: &str,
        context: impl IntoIterator<Item = (Value, Value)>,
    ) -> Value {
        let folder = folder_of(path);
        let common = [
            ("salt", Value::from_object(Salt::new(self.notes.clone()))),
            ("grains", self.grains.clone()),
            ("pillar", self.pillar.clone()),
            ("opts", self.opts.clone()),
            ("saltenv", "base".into()),
            ("sls", sls.into()),
            ("slspath", folder.into()),
            ("sls_path", folder.replace('/', "_").into()),
            ("slsdotpath", folder.replace('/', ".").into()),
            ("slscolonpath", folder.replace('/', ":").into()),
            (VARIABLE, Value::from_dyn_object(self.clone())),
        ];
        let location = syntax::LOCATION.into_iter().zip(syntax::location(path));
        let named = common.into_iter().chain(location).map(|(name, value)| (Value::from(name), value));
        Value::from_pairs(named.chain(context))
    }
}

impl Object for Scope {}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<scope of {}>", self.id)
    }
}

/// The secrets that one compilation has met so far. Clones share them.
#[derive(Clone, Default)]
pub struct Secrets {
    held: Arc<Mutex<IndexSet<String>>>,
    /// With the number of secrets that it was made for. None is ever taken away.
    redactor: Arc<Mutex<(usize, Arc<Redactor>)>>,
    /// Likewise.
    digest: Arc<Mutex<(usize, Digest)>>,
}

impl Secrets {
    pub fn new<'a>(known: impl IntoIterator<Item = &'a Secret>) -> Self {
        let secrets = Self::default();
        secrets.add(known);
        secrets
    }

    fn held(&self) -> MutexGuard<'_, IndexSet<String>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add<'a>(&self, secrets: impl IntoIterator<Item = &'a Secret>) {
        self.held().extend(secrets.into_iter().map(|secret| secret.expose().to_owned()));
    }

    /// What is made from text that holds a secret is secret too.
    pub fn derive(&self, from: &str, made: &str) {
        if self.redactor().finds(from) {
            self.held().insert(made.to_owned());
        }
    }

    /// Each secret, and the ways in which quoting would spell it.
    pub fn list(&self) -> Vec<Secret> {
        let mut all = self.held().clone();
        let spellings: Vec<_> = all.iter().flat_map(|secret| encodings::spellings(secret)).collect();
        all.extend(spellings);
        all.into_iter().map(Secret::new).collect()
    }

    pub fn digest(&self) -> Digest {
        let (mut made, held) = (self.digest.lock().unwrap_or_else(PoisonError::into_inner), self.held());
        if made.0 != held.len() {
            *made = (held.len(), super::cache::digest(&*held));
        }
        made.1
    }

    pub fn redactor(&self) -> Arc<Redactor> {
        let (mut made, count) =
            (self.redactor.lock().unwrap_or_else(PoisonError::into_inner), self.held().len());
        if made.0 != count {
            *made = (count, Redactor::new(&self.list()).into());
        }
        made.1.clone()
    }
}
