//! Top files: which SLS each node gets, and which the cluster as a whole gets.

use crate::{
    Subject, Target,
    data::Item,
    error::{Place, Result},
    jinja::{Document, Renderer},
};

#[derive(Default)]
pub struct Top {
    pub entries: Vec<Entry>,
    pub cluster: Vec<Listed>,
}

pub struct Entry {
    pub target: Target,
    pub place: Place,
    order: i64,
    pub listed: Vec<Listed>,
}

/// The name of an SLS, or a pattern for several, and where it was asked for.
#[derive(Clone)]
pub struct Listed {
    pub name: String,
    pub place: Option<Place>,
    pub optional: bool,
}

impl Listed {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), place: None, optional: false }
    }

    pub fn at(document: &Document, item: &Item) -> Result<Self> {
        let place = document.place(item);
        let name = item.name().ok_or_else(|| place.error("expected the name of an SLS"))?;
        Ok(Self { name, place: Some(place), optional: false })
    }

    /// Adds this place to the chain of an error that arose in the SLS.
    pub fn blame<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.place.iter().fold(error, |error, place| error.via(place)))
    }
}

impl Top {
    /// A file that is not there lists nothing.
    pub fn read(renderer: &Renderer, path: &str) -> Result<Self> {
        let mut top = Self::default();
        if !renderer.files().has(path) {
            return Ok(top);
        }
        let document = renderer.top(path)?;
        for (key, body) in document.map(&document.root, "a top file is a map, with `base:` as its key")? {
            match key.key().as_str() {
                "base" => {
                    for (target, body) in
                        document.map(body, "`base` is a map from targets to lists of SLS")?
                    {
                        top.entries.push(Entry::read(&document, target, body)?);
                    }
                }
                "cluster" => {
                    for item in document.list(body, "`cluster` is a list of SLS, without targets")? {
                        top.cluster.push(Listed::at(&document, item)?);
                    }
                }
                _ => {
                    return Err(document
                        .place(key)
                        .error("there is one environment: put targets under `base:`"));
                }
            }
        }
        top.entries.sort_by_key(|entry| entry.order);
        Ok(top)
    }

    pub fn matching(self, subject: &Subject) -> Vec<Listed> {
        let entries = self.entries.into_iter().filter(|entry| entry.target.matches(subject));
        entries.flat_map(|entry| entry.listed).collect()
    }
}

impl Entry {
    fn read(document: &Document, target: &Item, body: &Item) -> Result<Self> {
        let (mut kind, mut order, mut optional, mut listed) = ("compound".to_owned(), 0, false, Vec::new());
        for item in body.list().unwrap_or(std::slice::from_ref(body)) {
            match item.map() {
                Some([(key, value)]) => match (key.key().as_str(), value.to_json()) {
                    ("match", _) => kind = value.key(),
                    ("order", value) if let Some(number) = value.as_i64() => order = number,
                    ("ignore_missing", value) => optional = value == true,
                    _ => {
                        return Err(document
                            .place(item)
                            .error("expected an SLS, `match`, `order` or `ignore_missing`"));
                    }
                },
                _ => listed.push(Listed::at(document, item)?),
            }
        }
        listed.iter_mut().for_each(|listed| listed.optional = optional);
        let place = document.place(target);
        let target = Target::of_kind(&kind, &target.key()).map_err(|error| place.error(error.0))?;
        Ok(Self { target, place, order, listed })
    }
}
