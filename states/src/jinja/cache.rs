//! Renders a built-in template once for all the nodes that agree on what it reads.
//!
//! Such a template sees nothing of its node but `pillar.saltern`, and that only through a [`Table`], which
//! records each read.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use minijinja::{
    Value,
    value::{Enumerator, Object},
};
use saltern_model::Digest;
use serde_json::{Value as Json, json};

use super::{Secrets, values};
use crate::error::Result;

/// Reads of these are recorded key by key, since they mix what nodes share with what they do not.
const TABLES: [&str; 4] = ["", "/saltern", "/saltern/node", "/saltern/certificates"];
/// How many outputs are kept for one call of a template, and for how many calls.
const VARIANTS: usize = 8;
const CALLS: usize = 256;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn digest(value: &impl serde::Serialize) -> Digest {
    Digest::of(serde_json::to_vec(value).expect("JSON has only text for keys"))
}

/// One node's built-in pillar. Its parts are named by JSON pointers.
pub struct BuiltinPillar {
    data: Json,
    values: Mutex<HashMap<String, Value>>,
    digests: Mutex<HashMap<String, Digest>>,
    reads: Mutex<BTreeSet<String>>,
}

impl BuiltinPillar {
    pub fn new(pillar: &Json) -> Arc<Self> {
        let (values, digests, reads) = Default::default();
        Arc::new(Self { data: json!({"saltern": pillar["saltern"]}), values, digests, reads })
    }

    pub fn for_templates(self: &Arc<Self>) -> Value {
        Value::from_object(Table { pillar: self.clone(), pointer: "" })
    }

    fn digest(&self, pointer: &str) -> Digest {
        let mut digests = lock(&self.digests);
        if let Some(known) = digests.get(pointer) {
            return *known;
        }
        let found = self.data.pointer(pointer).map(digest).unwrap_or_default();
        digests.insert(pointer.into(), found);
        found
    }
}

pub struct Table {
    pillar: Arc<BuiltinPillar>,
    pointer: &'static str,
}

impl Object for Table {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let pillar = &self.pillar;
        let pointer = format!("{}/{}", self.pointer, key.as_str()?.replace('~', "~0").replace('/', "~1"));
        let found = pillar.data.pointer(&pointer);
        if let Some(pointer) = TABLES.into_iter().find(|it| *it == pointer) {
            return found.map(|_| Value::from_object(Self { pillar: pillar.clone(), pointer }));
        }
        lock(&pillar.reads).insert(pointer.clone());
        let found = found?;
        Some(lock(&pillar.values).entry(pointer).or_insert_with(|| values::from_json(found)).clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        lock(&self.pillar.reads).insert(self.pointer.into());
        let map = self.pillar.data.pointer(self.pointer).and_then(Json::as_object);
        Enumerator::Values(map.into_iter().flatten().map(|(key, _)| key.as_str().into()).collect())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<pillar{}>", self.pointer)
    }
}

struct Variant<T> {
    reads: Vec<(String, Digest)>,
    /// They decide what else a template marks as secret.
    secrets: Digest,
    output: T,
}

/// By the digest of the template's path and variables, newest first.
pub struct Cache<T>(Mutex<HashMap<Digest, VecDeque<Arc<Variant<T>>>>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Cache<T> {
    pub fn get_or_render(
        &self,
        call: Digest,
        pillar: &BuiltinPillar,
        secrets: &Secrets,
        render: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (known, before) = (lock(&self.0).get(&call).cloned().unwrap_or_default(), secrets.digest());
        let fits = |it: &&Arc<Variant<T>>| {
            it.secrets == before && it.reads.iter().all(|(pointer, read)| pillar.digest(pointer) == *read)
        };
        if let Some(variant) = known.iter().find(fits) {
            return Ok(variant.output.clone());
        }
        lock(&pillar.reads).clear();
        let output = render()?;
        let reads = std::mem::take(&mut *lock(&pillar.reads));
        let reads = reads.into_iter().map(|pointer| (pillar.digest(&pointer), pointer));
        let reads = reads.map(|(read, pointer)| (pointer, read)).collect();
        // One that has marked a secret must do so for each node.
        if secrets.digest() == before {
            self.keep(call, Variant { reads, secrets: before, output: output.clone() });
        }
        Ok(output)
    }

    fn keep(&self, call: Digest, variant: Variant<T>) {
        let mut calls = lock(&self.0);
        if calls.len() < CALLS || calls.contains_key(&call) {
            let variants = calls.entry(call).or_default();
            variants.push_front(variant.into());
            variants.truncate(VARIANTS);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use minijinja::{Environment, context};
    use saltern_model::Secret;

    use super::*;

    /// What each node gets from the template, and how often it was rendered.
    fn render(template: &str, nodes: &[(Json, &str)]) -> (Vec<String>, usize) {
        let (cache, count) = (Cache::default(), Cell::new(0));
        let outputs = nodes.iter().map(|(data, secret)| {
            let pillar = BuiltinPillar::new(&json!({"saltern": data}));
            let render = || {
                count.set(count.get() + 1);
                Ok(Environment::new()
                    .render_str(template, context! {pillar => pillar.for_templates()})
                    .unwrap())
            };
            let secrets = Secrets::new(&[Secret::new(*secret)]);
            cache.get_or_render(Digest::default(), &pillar, &secrets, render).unwrap()
        });
        (outputs.collect(), count.get())
    }

    #[test]
    fn nodes_share_a_rendering_if_they_agree_on_all_that_it_read() {
        let nodes = [
            (json!({"name": "a", "node": {"v1": true, "address": 1}, "certificates": {}}), ""),
            (json!({"name": "b", "node": {"v1": true, "address": 2}, "certificates": {}}), ""),
            (json!({"name": "c", "node": {"v1": false, "address": 3}, "certificates": {"vip": 1}}), ""),
        ];
        for (template, outputs, count) in [
            ("{{ 'old' if pillar.saltern.node.v1 else 'new' }}", ["old", "old", "new"], 2),
            ("{{ pillar.saltern.node.address }}", ["1", "2", "3"], 3),
            ("{{ 1 if 'vip' in pillar.saltern.certificates else 0 }}", ["0", "0", "1"], 2),
            ("{{ pillar.saltern.certificates | length }}", ["0", "0", "1"], 2),
            ("{{ pillar.saltern.name if not pillar.saltern.node.v1 else '-' }}", ["-", "-", "c"], 2),
        ] {
            assert_eq!(render(template, &nodes), (outputs.map(String::from).into(), count), "{template}");
        }
    }

    #[test]
    fn nodes_with_other_secrets_share_nothing() {
        assert_eq!(render("text", &[(json!({}), "one"), (json!({}), "one"), (json!({}), "two")]).1, 2);
    }

    #[test]
    fn a_rendering_that_marks_a_secret_is_made_for_each_node() {
        let cache = Cache::default();
        for _ in 0..2 {
            let (pillar, secrets) = (BuiltinPillar::new(&json!({})), Secrets::default());
            let render = || {
                secrets.add(&[Secret::new("derived")]);
                Ok(())
            };
            cache.get_or_render(Digest::default(), &pillar, &secrets, render).unwrap();
            assert_eq!(secrets.list(), [Secret::new("derived")]);
        }
    }
}
