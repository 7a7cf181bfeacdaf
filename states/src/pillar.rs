//! A node's pillar: the built-in part, the operator's files, then the command line.

use std::collections::HashSet;

use saltern_model::Secret;
use serde_json::{Map, Value, json};

use crate::{
    Node, Subject, Target,
    data::{Item, MAX_DEPTH, TypedKeys, merge},
    error::{Error, Result},
    files::TOP,
    jinja::{Document, Engine, Renderer, Secrets},
    sls::{MAX_INCLUDE_DEPTH, absolute_name},
    top::{Listed, Top},
    trusted::{is_trusted, trusted_part},
};

/// A file that is included under a key is read again each time, and so are its own includes.
const MAX_LOADS: usize = 10_000;
const RESERVED: &str = "saltern";
const IS_RESERVED: &str =
    "the pillar key `saltern` is built in: change it in cluster.yaml, or use another key";

#[derive(Clone, Default, PartialEq)]
pub struct Pillar {
    pub data: Value,
    /// The node's own, and the values tagged `!secret`.
    pub secrets: Vec<Secret>,
    pub keys: TypedKeys,
}

impl std::fmt::Debug for Pillar {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut data = self.data.clone();
        saltern_model::Redactor::new(&self.secrets).value(&mut data);
        write!(f, "Pillar({data})")
    }
}

pub(crate) fn compile(engine: &Engine, node: &Node, secrets: &Secrets) -> Result<(Value, TypedKeys)> {
    let overrides = match &node.overrides {
        Value::Null => json!({}),
        Value::Object(map) if node.builtin.is_some() && map.contains_key(RESERVED) => {
            return Err(Error::new(IS_RESERVED));
        }
        Value::Object(_) => node.overrides.clone(),
        _ => return Err(Error::new("pillar= takes a map, such as pillar='{\"key\": \"value\"}'")),
    };
    let mut data = node.builtin.as_ref().map_or(json!({}), |builtin| json!({RESERVED: builtin}));
    let mut keys = TypedKeys::default();
    if engine.files().has(TOP) {
        let mut given = data.clone();
        merge(&mut given, overrides.clone());
        let (found, typed) =
            from_files(engine, node, &given, secrets).map_err(|error| error.under("pillar"))?;
        merge(&mut data, found);
        keys = typed;
    }
    merge(&mut data, overrides);
    Ok((data, keys))
}

/// Templates see `given` as their pillar, so that no file depends on the order of the others.
fn from_files(engine: &Engine, node: &Node, given: &Value, secrets: &Secrets) -> Result<(Value, TypedKeys)> {
    let held_by_master = Node { id: node.id.clone(), grains: json!({"id": node.id}), ..Node::default() };
    let trusted = if node.on_master { &held_by_master } else { node };
    let mut choosing = given.clone();
    if let Some(builtin) = choosing.get_mut(RESERVED).filter(|_| node.on_master) {
        *builtin = trusted_part(builtin);
    }
    let top = Top::read(&engine.renderer(trusted, &choosing, TypedKeys::default(), secrets), TOP)?;
    let trusts_the_node =
        |target: &Target| target.needs_facts() || target.reads_under(RESERVED, |path| !is_trusted(path));
    if let Some(entry) = top.entries.iter().find(|entry| node.on_master && trusts_the_node(&entry.target)) {
        return Err(entry.place.error(
            "a node chooses its own grains and addresses, and the built-in pillar that is made from them, so \
             they cannot choose its pillar: match on its name, on a role with R@, or on a label with \
             I@saltern:node:labels:KEY:VALUE",
        ));
    }
    let named = node.on_master.then(|| under_its_own_name(node));
    let mut loader = Loader {
        renderer: engine.renderer(named.as_ref().unwrap_or(node), given, TypedKeys::default(), secrets),
        reserved: node.builtin.is_some(),
        open: Vec::new(),
        seen: HashSet::new(),
        loads: 0,
    };
    let (mut data, mut named) = (json!({}), HashSet::new());
    for listed in top.matching(&Subject { id: &node.id, grains: &trusted.grains, pillar: &choosing }) {
        for name in engine.files().expand(&listed.name) {
            let skipped = listed.optional && !engine.files().sls_names().contains(&name);
            if !skipped && named.insert(name.clone()) {
                loader.seen.clear();
                let loaded = listed.blame(loader.load(&name, &Map::new(), 0));
                loader.open.clear();
                merge(&mut data, engine.tolerate(loaded)?.unwrap_or(json!({})));
            }
        }
    }
    let keys = loader.renderer.typed_keys().clone();
    Ok((data, keys))
}

/// Pillar files often choose by host name, so a node that claims another's is seen under its own. They
/// cannot ask it anything.
fn under_its_own_name(node: &Node) -> Node {
    let (mut named, id) = (Node { inquiry: None, ..node.clone() }, node.id.as_str());
    let host = id.split('.').next().unwrap_or(id);
    for (grain, own) in [("host", host), ("fqdn", id), ("nodename", id), ("localhost", id)] {
        let Some(Value::String(claimed)) = named.grains.get_mut(grain) else { continue };
        let lower = claimed.to_lowercase();
        if lower != host && lower != id && !lower.starts_with(&format!("{id}.")) {
            *claimed = own.into();
        }
    }
    named
}

struct Loader<'a> {
    renderer: Renderer<'a>,
    reserved: bool,
    open: Vec<String>,
    /// The plain includes made for one entry of the top file. Each is made once.
    seen: HashSet<String>,
    loads: usize,
}

impl Loader<'_> {
    /// `depth` is the number of keys that the file is included under.
    fn load(&mut self, name: &str, defaults: &Map<String, Value>, depth: usize) -> Result<Value> {
        let at_root = depth == 0;
        let repeated = at_root && defaults.is_empty() && !self.seen.insert(name.to_owned());
        if repeated || self.open.iter().any(|open| open == name) {
            return Ok(json!({}));
        }
        if self.open.len() >= MAX_INCLUDE_DEPTH {
            return Err(Error::new(format!("includes are nested more than {MAX_INCLUDE_DEPTH} deep")));
        }
        self.loads += 1;
        if self.loads > MAX_LOADS {
            return Err(Error::new(format!("files are included more than {MAX_LOADS} times for one node")));
        }
        let path = self.renderer.files().sls_path(name)?;
        let document = self.renderer.sls(name, &path, defaults)?;
        let (mut data, mut own) = (json!({}), Map::new());
        self.open.push(name.to_owned());
        for (key, value) in document.map(&document.root, "a pillar file is a map of keys and values")? {
            match key.key().as_str() {
                "include" => {
                    for item in document.list(value, "`include` is a list of SLS")? {
                        merge(&mut data, self.include(&document, &path, item, depth)?);
                    }
                }
                RESERVED if self.reserved && at_root => return Err(document.place(key).error(IS_RESERVED)),
                key => drop(own.insert(key.to_owned(), value.to_json())),
            }
        }
        self.open.pop();
        merge(&mut data, own.into());
        Ok(data)
    }

    /// An include is a name, or a name with `defaults` for its template and a `key` to go under.
    fn include(&mut self, document: &Document, path: &str, item: &Item, depth: usize) -> Result<Value> {
        let (listed, options) = match item.map() {
            Some([(name, options)]) => (Listed::at(document, name)?, options.to_json()),
            _ => (Listed::at(document, item)?, Value::Null),
        };
        let keys: Vec<&str> = options["key"].as_str().map(|key| key.split(':').collect()).unwrap_or_default();
        if depth + keys.len() > MAX_DEPTH {
            return Err(document
                .place(item)
                .error(format!("this is included more than {MAX_DEPTH} keys deep")));
        }
        if self.reserved && depth == 0 && keys.first() == Some(&RESERVED) {
            return Err(document.place(item).error(IS_RESERVED));
        }
        let defaults = options["defaults"].as_object().cloned().unwrap_or_default();
        let mut data = json!({});
        for name in self.renderer.files().expand(&listed.blame(absolute_name(&listed.name, path))?) {
            merge(&mut data, listed.blame(self.load(&name, &defaults, depth + keys.len()))?);
        }
        Ok(keys.iter().rev().fold(data, |inner, key| Value::from_iter([(*key, inner)])))
    }
}
