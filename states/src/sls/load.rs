//! Follows includes, then applies `extend` and `exclude`.

use std::{collections::HashMap, rc::Rc};

use saltern_model::glob;
use serde_json::Map;

use super::{
    MAX_STATES, Renderers,
    declare::{self, Declaration, File},
};
use crate::{
    data::Item,
    error::{Error, Result, hint},
    files::folder_of,
    jinja::Document,
    top::Listed,
};

pub const MAX_INCLUDE_DEPTH: usize = 100;

#[derive(Default)]
pub struct Loaded {
    /// In the order of definition: an SLS's includes come before its own.
    pub declarations: Vec<Declaration>,
    pub excluded: Vec<Declaration>,
    /// Every SLS that was loaded, with those that it includes.
    pub includes: HashMap<String, Vec<String>>,
    /// `a` and `a.init` are two names for one file.
    pub names_by_path: HashMap<String, String>,
    /// While linting: something could not be read, so states may be missing.
    pub has_gaps: bool,
}

enum Exclusion {
    Id(String),
    Sls(String),
}

struct Loader<'a, 'e> {
    renderers: &'a Renderers<'e>,
    loaded: Loaded,
    extensions: Vec<Declaration>,
    exclusions: Vec<Exclusion>,
}

pub fn load(renderers: &Renderers, roots: &[Listed]) -> Result<Loaded> {
    let mut loader =
        Loader { renderers, loaded: Loaded::default(), extensions: Vec::new(), exclusions: Vec::new() };
    for root in roots {
        loader.include(root, None)?;
    }
    let Loader { mut loaded, extensions, exclusions, .. } = loader;
    renderers.tolerate(check_ids(&loaded.declarations))?;
    for extension in extensions {
        let extended = extend(&mut loaded.declarations, extension);
        if !loaded.has_gaps && !renderers.node.keeps_written {
            renderers.tolerate(extended)?;
        }
    }
    let is_excluded = |declaration: &mut Declaration| {
        exclusions.iter().any(|exclusion| match exclusion {
            Exclusion::Id(id) => *id == declaration.id,
            Exclusion::Sls(pattern) => glob::matches(pattern, &declaration.file.sls),
        })
    };
    loaded.excluded = loaded.declarations.extract_if(.., is_excluded).collect();
    Ok(loaded)
}

/// The SLS that `name` means in the file at `path`: `.a` is beside it, and `..a` one folder up.
pub fn absolute_name(name: &str, path: &str) -> Result<String> {
    let rest = name.trim_start_matches('.');
    let Some(up) = (name.len() - rest.len()).checked_sub(1) else { return Ok(name.to_owned()) };
    let mut parts: Vec<_> = folder_of(path).split('/').filter(|part| !part.is_empty()).collect();
    let kept = parts
        .len()
        .checked_sub(up)
        .ok_or_else(|| Error::new(format!("the include `{name}` leaves the tree")))?;
    parts.truncate(kept);
    parts.extend(Some(rest).filter(|rest| !rest.is_empty()));
    Ok(parts.join("."))
}

impl Loader<'_, '_> {
    fn tolerate<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        self.loaded.has_gaps |= outcome.is_err();
        self.renderers.tolerate(outcome)
    }

    /// Loads each SLS that `listed` names, unless it has been already. Returns their names.
    fn include(&mut self, listed: &Listed, parent: Option<&Rc<File>>) -> Result<Vec<String>> {
        let files = self.renderers.files();
        let mut names = Vec::new();
        for name in files.expand(&listed.name) {
            if listed.optional && !files.sls_names().contains(&name) {
                continue;
            }
            let Some(path) = self.tolerate(listed.blame(files.sls_path(&name)))? else { continue };
            if let Some(known) = self.loaded.names_by_path.get(&path) {
                names.push(known.clone());
                continue;
            }
            let sls = name.replace('/', ".");
            self.loaded.names_by_path.insert(path.clone(), sls.clone());
            names.push(sls.clone());
            let (builtin, parent, included_at) =
                (files.is_builtin(&path), parent.cloned(), listed.place.clone());
            let read = self.file(File { sls, path, builtin, ordered: true, parent, included_at });
            self.tolerate(listed.blame(read))?;
        }
        Ok(names)
    }

    fn file(&mut self, mut file: File) -> Result<()> {
        if file.lineage().count() > MAX_INCLUDE_DEPTH {
            return Err(Error::new(format!("includes are nested more than {MAX_INCLUDE_DEPTH} deep")));
        }
        let document = self.renderers.for_file(&file.path).sls(&file.sls, &file.path, &Map::new())?;
        let entries = document.map(&document.root, "an SLS is a map from IDs to states")?;
        let section = |name: &str| entries.iter().find(|(key, _)| key.key() == name).map(|(_, body)| body);
        file.ordered = match section("ordering").map(|word| (word, word.key())) {
            Some((_, word)) if word == "requisites" => false,
            Some((item, word)) if word != "definition" => {
                return Err(document.place(item).error("`ordering` is `definition` or `requisites`"));
            }
            _ => true,
        };
        let file = Rc::new(file);
        let mut included = Vec::new();
        if let Some(body) = section("include") {
            for item in document.list(body, "`include` is a list of SLS")? {
                let item = match item.map() {
                    Some([(environment, name)]) if environment.key() == "base" => name,
                    _ => item,
                };
                let mut listed = Listed::at(&document, item)?;
                listed.name = listed.blame(absolute_name(&listed.name, &file.path))?;
                included.extend(self.include(&listed, Some(&file))?);
            }
        }
        self.loaded.includes.insert(file.sls.clone(), included);
        for (key, body) in entries {
            match key.key().as_str() {
                "include" | "ordering" => {}
                "exclude" => self.exclude(&document, &file, body)?,
                "extend" => {
                    for (id, body) in document.map(body, "`extend` is a map from IDs to states")? {
                        self.extensions.extend(declare::read(&document, &file, id, body)?);
                    }
                }
                _ => {
                    let declared = self.tolerate(declare::read(&document, &file, key, body))?;
                    self.loaded.declarations.extend(declared.into_iter().flatten());
                }
            }
        }
        if self.loaded.declarations.len() > MAX_STATES {
            return Err(Error::new(format!("there are more than {MAX_STATES} states for one node")));
        }
        Ok(())
    }

    fn exclude(&mut self, document: &Document, file: &File, body: &Item) -> Result<()> {
        const RULE: &str = "`exclude` is a list of `id: ID` and `sls: NAME`";
        for item in document.list(body, RULE)? {
            let (kind, name) = match item.map() {
                Some([(kind, name)]) => (kind.key(), name.name()),
                _ => ("sls".into(), item.name()),
            };
            self.exclusions.push(match (kind.as_str(), name) {
                ("id", Some(id)) => Exclusion::Id(id),
                ("sls", Some(name)) => Exclusion::Sls(absolute_name(&name, &file.path)?),
                _ => return Err(document.place(item).error(RULE)),
            });
        }
        Ok(())
    }
}

fn check_ids(declarations: &[Declaration]) -> Result<()> {
    let mut first_uses = HashMap::new();
    for declaration in declarations {
        let first: &Declaration = first_uses.entry(&declaration.id).or_insert(declaration);
        if !Rc::ptr_eq(&first.file, &declaration.file) {
            return Err(declaration.file.blame(declaration.place.error(format!(
                "the ID `{}` is already used at {}: rename one, or put this one under `extend`",
                first.id, first.place
            ))));
        }
    }
    Ok(())
}

fn extend(declarations: &mut Vec<Declaration>, extension: Declaration) -> Result<()> {
    let Declaration { id, module, .. } = &extension;
    let has_name = |found: &Declaration| found.arguments.values.get("name").is_some_and(|name| name == id);
    let by_id = declarations.iter().position(|found| found.module == *module && found.id == *id);
    match by_id.or_else(|| declarations.iter().position(|found| found.module == *module && has_name(found))) {
        Some(index) => {
            let declaration = &mut declarations[index];
            declaration.function = extension.function.or(declaration.function.take());
            declaration.arguments.extend(extension.arguments);
            declaration.extended_at = Some(extension.place);
        }
        None if declarations.iter().any(|found| found.id == *id) => declarations.push(extension),
        None => {
            let hint = hint(id, declarations.iter().map(|found| found.id.as_str()));
            let remedy =
                if hint.is_empty() { ": include its SLS, or check the target in top.sls" } else { &hint };
            let message = format!("this node has no state `{id}` to extend{remedy}");
            return Err(extension.file.blame(extension.place.error(message)));
        }
    }
    Ok(())
}
