//! Makes a state's content from `salt://` sources, templates, pillar and datasets.

mod charts;
mod objects;
mod recurse;

use std::collections::BTreeMap;

use saltern_model::{
    State,
    plan::{Body, Content},
};
use serde_json::{Map, Value, json};

use super::{Renderers, lower::take};
use crate::{
    data::{self, python_text},
    error::{Error, Result},
    files::salt_path,
    jinja::Rendered,
    tree::MAX_FILE_BYTES,
};

const CONTENTS: [&str; 4] = ["source", "contents", "contents_pillar", "contents_grains"];
const DATASETS: [&str; 2] = ["dataset", "dataset_pillar"];

/// `path` is the SLS file that declares the state.
pub fn fill(renderers: &Renderers, state: &mut State, path: &str) -> Result<()> {
    let function = format!("{}.{}", state.module, state.function);
    let make: fn(&mut Maker) -> Result<Content> = match function.as_str() {
        "file.managed" => |maker| maker.managed(),
        "file.serialize" => |maker| maker.serialize(),
        "file.recurse" => |maker| maker.recurse(),
        "file.append" | "file.prepend" | "file.blockreplace" => {
            // These render their sources in the tree unless they are told not to.
            if state.args.get("source").is_none_or(|source| source.to_string().contains("salt://")) {
                state.args.entry("template").or_insert("jinja".into());
            }
            |maker| maker.addition()
        }
        "cmd.script" | "cmd.wait_script" => |maker| maker.script(),
        "archive.extracted" | "ssh_auth.present" | "ssh_auth.absent" => |maker| maker.source(),
        "pkg.installed" | "pkg.latest" | "pkg.held" => |maker| maker.package_files(),
        "pkgrepo.managed" => |maker| maker.repository_key(),
        "test.check_pillar" => |maker| Ok(maker.pillar_check()),
        "kubernetes.applied" => |maker| maker.objects(),
        "helm.release_present" => |maker| maker.chart(),
        _ => return Ok(()),
    };
    // The arguments that make the content are taken out, whether or not there is an engine for it.
    let (variables, engine) = match variables(state) {
        Err(error) if error.is_confined() => (None, Err(error)),
        variables => (variables?, Ok(())),
    };
    state.content = make(&mut Maker { renderers, state, path, variables })?;
    engine
}

/// The variables of the state's templates, or none if it uses no template.
fn variables(state: &mut State) -> Result<Option<Map<String, Value>>> {
    let mut variables = json!({"name": state.name});
    for key in ["source", "user", "group", "mode", "attrs"] {
        variables[key] = state.args.get(key).cloned().unwrap_or_default();
    }
    // As in Salt, an argument that the function does not have is a variable.
    if state.args.get("template").is_some_and(|engine| engine == "jinja") && !state.origin.builtin {
        let is_passed = |key: &str| !["context", "defaults", "contents", "template"].contains(&key);
        state
            .args
            .iter()
            .filter(|(key, _)| is_passed(key))
            .for_each(|(key, value)| variables[key] = value.clone());
    }
    for key in ["defaults", "context"] {
        match take(&mut state.args, key) {
            Some(map @ Value::Object(_)) => data::merge(&mut variables, map),
            Some(_) => {
                return Err(Error::new(format!(
                    "`{key}` is a map: indent its keys four spaces past the dash"
                )));
            }
            None => {}
        }
    }
    match (take(&mut state.args, "template"), variables) {
        (None | Some(Value::Bool(false)), _) => Ok(None),
        (Some(engine), _) if engine == "" => Ok(None),
        (Some(engine), Value::Object(variables)) if engine == "jinja" => Ok(Some(variables)),
        _ => Err(Error::new("the only `template` is jinja").confined()),
    }
}

struct Maker<'a, 'e> {
    renderers: &'a Renderers<'e>,
    state: &'a mut State,
    path: &'a str,
    variables: Option<Map<String, Value>>,
}

enum Source {
    /// None was given, or it is on the node and is back among the arguments.
    Elsewhere,
    InTree(String),
    Missing(String),
}

impl Maker<'_, '_> {
    fn take(&mut self, key: &str) -> Option<Value> {
        take(&mut self.state.args, key)
    }

    /// Which of the keys is given. The null ones are dropped.
    fn one_of<'k>(&mut self, keys: &[&'k str]) -> Result<Option<&'k str>> {
        self.state.args.retain(|key, value| !(value.is_null() && keys.contains(&key.as_str())));
        let mut given = keys.iter().copied().filter(|key| self.state.args.contains_key(*key));
        match (given.next(), given.next()) {
            (Some(first), Some(second)) => Err(Error::new(format!(
                "state `{}` has both `{first}` and `{second}`: remove one, or set it to null in `extend`",
                self.state.id
            ))),
            (only, _) => Ok(only),
        }
    }

    fn render(&self, path: &str) -> Result<Option<Rendered>> {
        let render = |variables| self.renderers.for_file(path).file(&self.state.origin.sls, path, variables);
        self.variables.as_ref().map(render).transpose()
    }

    fn body(&self, path: &str) -> Result<Body> {
        Ok(Body(match self.render(path)? {
            Some(rendered) => rendered.text.into_bytes(),
            None => self.renderers.files().bytes(path)?.unwrap_or_default().to_vec(),
        }))
    }

    fn inline(&self, text: String) -> Result<String> {
        let Some(variables) = &self.variables else { return Ok(text) };
        // No built-in state has such a template, but `extend` can give it one.
        self.renderers.own().inline(&self.state.origin.sls, self.path, &text, variables)
    }

    /// Chooses the first source for which `exists` holds. Whether one on the node exists cannot be
    /// known here, so those before it win.
    fn locate(&mut self, exists: impl Fn(&str) -> Result<bool>) -> Result<Source> {
        let Some(given) = self.take("source") else { return Ok(Source::Elsewhere) };
        let (mut on_node, mut missing) = (Vec::new(), Vec::new());
        for address in addresses(&given)? {
            match salt_path(address).transpose()? {
                None => on_node.push(address),
                Some(path) if !exists(&path)? => missing.push(address),
                Some(_) if !on_node.is_empty() => break,
                Some(path) => {
                    self.state.args.shift_remove("source_hash");
                    if let Some(variables) =
                        self.variables.as_mut().filter(|variables| variables["source"] == given)
                    {
                        variables["source"] = address.into();
                    }
                    return Ok(Source::InTree(path));
                }
            }
        }
        if on_node.is_empty() {
            return Ok(Source::Missing(format!("the state tree has no {}", missing.join(" or "))));
        }
        if self.variables.is_some() {
            return Err(Error::new(
                "a template is rendered away from the node: put it in the tree and use salt://",
            )
            .confined());
        }
        self.state
            .args
            .insert("source".into(), if given.is_array() { on_node.into() } else { given.clone() });
        Ok(Source::Elsewhere)
    }

    fn locate_file(&mut self) -> Result<Source> {
        let files = self.renderers.files();
        self.locate(|path| Ok(files.bytes(path)?.is_some()))
    }

    fn source(&mut self) -> Result<Content> {
        Ok(match self.locate_file()? {
            Source::Elsewhere => Content::None,
            Source::InTree(path) => {
                if self.state.args.get("mode").is_some_and(is_keep) {
                    self.state.args.insert("mode".into(), self.mode_of(&path)?);
                }
                Content::File(self.body(&path)?)
            }
            Source::Missing(reason) => Content::Missing(reason),
        })
    }

    fn mode_of(&self, path: &str) -> Result<Value> {
        let mode = self.renderers.files().layout().modes.get(path).map(|mode| mode.as_str().into());
        mode.ok_or_else(|| {
            Error::new(format!(
                "the mode of {path} was not kept: write `mode: keep` in an SLS, or give the mode"
            ))
        })
    }

    /// The value that an argument such as `contents_pillar` names, or why there is none.
    fn look_up(&self, argument: &str, path: &Value, delimiter: &str) -> Result<Value, String> {
        let (kind, data) = match argument {
            "contents_grains" => ("grain", &self.renderers.node.grains),
            _ => ("pillar key", &self.renderers.pillar.data),
        };
        let path = python_text(path);
        let found = path
            .split(delimiter)
            .try_fold(data, |data, key| data.get(key).or_else(|| data.get(key.parse::<usize>().ok()?)));
        found.filter(|found| !found.is_null()).cloned().ok_or_else(|| format!("there is no {kind} {path}"))
    }

    fn managed(&mut self) -> Result<Content> {
        self.state.args.retain(|key, value| key != "source" || *value != "" && *value != json!([]));
        if self.state.args.get("contents").is_some_and(|lines| *lines == json!([])) {
            self.take("contents");
            return Ok(Content::Missing("`contents` is an empty list: write '' to empty the file".into()));
        }
        let newline = self.take("contents_newline").is_none_or(|flag| flag != false);
        let delimiter =
            self.take("contents_delimiter").map_or(":".into(), |delimiter| python_text(&delimiter));
        let allow_empty = self.take("allow_empty").is_none_or(|flag| flag != false);
        let Some(argument) = self.one_of(&CONTENTS)?.filter(|argument| *argument != "source") else {
            return self.source();
        };
        let mut lines = as_list(self.take(argument).unwrap_or_default());
        if argument != "contents" {
            match lines
                .iter()
                .map(|path| self.look_up(argument, path, &delimiter))
                .collect::<Result<Vec<_>, _>>()
            {
                Ok(found) => lines = found.into_iter().flat_map(as_list).collect(),
                Err(reason) => return Ok(Content::Missing(reason)),
            }
        }
        if lines.iter().any(|line| line.is_object() || line.is_array()) {
            return Err(Error::new(format!(
                "`{argument}` must give text or a list of lines: quote text that holds `: `, or use file.serialize"
            )));
        }
        let lines = lines.iter().map(python_text).filter(|line| !line.is_empty());
        let mut text = lines.reduce(|text, line| with_newline(text) + &line).unwrap_or_default();
        if text.is_empty() && !allow_empty {
            return Ok(Content::Missing(format!("`{argument}` is empty, and `allow_empty` is false")));
        }
        if newline {
            text = with_newline(text);
        }
        Ok(Content::File(Body(self.inline(text)?.into_bytes())))
    }

    fn dataset(&mut self, argument: &str) -> Result<Value, String> {
        let given = self.take(argument).unwrap_or_default();
        if argument == "dataset" { Ok(given) } else { self.look_up(argument, &given, ":") }
    }

    fn serialize(&mut self) -> Result<Content> {
        let format = [self.take("serializer"), self.take("formatter")].into_iter().flatten().next();
        let format = format.map_or("yaml".into(), |format| python_text(&format));
        let options = self.state.args.get("serializer_opts").cloned().map(as_list).unwrap_or_default();
        let options: Vec<_> = options.iter().filter_map(Value::as_object).cloned().collect();
        if self.state.args.get("merge_if_exists").is_some_and(|flag| flag == true) {
            self.state.args.insert("serializer".into(), format.as_str().into());
        } else {
            self.take("serializer_opts");
        }
        let argument = self
            .one_of(&DATASETS)?
            .ok_or(Error::new("file.serialize needs `dataset` or `dataset_pillar`"))?;
        let path = self.state.args.get("dataset_pillar").map_or("dataset".into(), python_text);
        let parent = path.rsplit(':').next().unwrap_or_default().to_owned();
        Ok(match self.dataset(argument) {
            Ok(dataset) => {
                let dataset = self.renderers.for_file(self.path).typed_keys().item(&parent, &dataset);
                Content::File(Body(
                    data::serialize(&format, &options, dataset).map_err(Error::new)?.into_bytes(),
                ))
            }
            Err(reason) => Content::Missing(reason),
        })
    }

    /// For states that add text to a file: one source, or several joined.
    fn addition(&mut self) -> Result<Content> {
        self.take("source_hashes");
        let args = &self.state.args;
        if args.get("content").is_some_and(Value::is_null)
            && !args.contains_key("source")
            && !args.contains_key("sources")
        {
            return Ok(Content::Missing("`content` is null: write '' to empty the block".into()));
        }
        if let Some(sources) = self.take("sources") {
            let mut joined = Vec::new();
            for address in addresses(&sources)? {
                let path = salt_path(address).ok_or(Error::new("`sources` takes salt:// files only"))??;
                if self.renderers.files().bytes(&path)?.is_none() {
                    return Ok(Content::Missing(format!("the state tree has no {address}")));
                }
                joined.extend(joined.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
                joined.extend(self.body(&path)?.0);
                if joined.len() as u64 > MAX_FILE_BYTES {
                    return Err(Error::new(format!(
                        "`sources` come to more than {} MiB",
                        MAX_FILE_BYTES >> 20
                    )));
                }
            }
            return Ok(Content::File(Body(joined)));
        }
        self.source()
    }

    /// A script's name may be its address, with its arguments after it.
    fn script(&mut self) -> Result<Content> {
        let State { name, args, .. } = &mut *self.state;
        if name.starts_with("salt://") && args.get("source").is_none_or(Value::is_null) {
            args.insert("source".into(), name.split_whitespace().next().into());
        }
        self.source()
    }

    /// Those of `sources` that are in the tree, by their packages' names.
    fn package_files(&self) -> Result<Content> {
        let sources = as_list(self.state.args.get("sources").cloned().unwrap_or_default());
        let mut files = BTreeMap::new();
        for (name, address) in sources.iter().filter_map(Value::as_object).flatten() {
            match self.file_at(address)? {
                Content::File(body) => drop(files.insert(name.clone(), body)),
                Content::None => {}
                missing => return Ok(missing),
            }
        }
        Ok(if files.is_empty() { Content::None } else { Content::Tree(files) })
    }

    fn repository_key(&self) -> Result<Content> {
        self.file_at(self.state.args.get("key_url").unwrap_or(&Value::Null))
    }

    /// Nothing, unless it is a `salt://` address.
    fn file_at(&self, address: &Value) -> Result<Content> {
        let Some(path) = address.as_str().and_then(salt_path).transpose()? else { return Ok(Content::None) };
        Ok(match self.renderers.files().bytes(&path)? {
            Some(bytes) => Content::File(Body(bytes.to_vec())),
            None => Content::Missing(format!("the state tree has no salt://{path}")),
        })
    }

    fn pillar_check(&mut self) -> Content {
        self.take("verbose");
        let mut faults = Vec::new();
        for kind in ["present", "boolean", "integer", "string", "listing", "dictionary"] {
            for key in self.take(kind).map(as_list).unwrap_or_default() {
                match (kind, self.look_up("pillar", &key, ":")) {
                    (_, Err(reason)) => faults.push(reason),
                    ("present", _)
                    | ("boolean", Ok(Value::Bool(_)))
                    | ("string", Ok(Value::String(_)))
                    | ("listing", Ok(Value::Array(_)))
                    | ("dictionary", Ok(Value::Object(_))) => {}
                    ("integer", Ok(value)) if value.is_i64() => {}
                    _ => faults.push(format!("the pillar key {} is no {kind}", python_text(&key))),
                }
            }
        }
        if faults.is_empty() { Content::None } else { Content::Missing(faults.join("; ")) }
    }
}

fn is_keep(mode: &Value) -> bool {
    mode.as_str().is_some_and(|mode| mode.eq_ignore_ascii_case("keep"))
}

fn with_newline(text: String) -> String {
    if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" }
}

fn as_list(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        one => vec![one],
    }
}

/// An item of a list of sources may be a map from the address to its hash.
fn addresses(sources: &Value) -> Result<Vec<&str>> {
    let items = sources.as_array().map_or(std::slice::from_ref(sources), Vec::as_slice).iter();
    let addresses =
        items.map(|item| item.as_str().or_else(|| item.as_object()?.keys().next().map(String::as_str)));
    let addresses = addresses.collect::<Option<Vec<_>>>().filter(|addresses| !addresses.is_empty());
    addresses.ok_or(Error::new("`source` is an address or a list of addresses"))
}
