//! `file.*`.

use minijinja::{State, Value};
use saltern_model::{glob, question::Question};
use serde_json::Value as Json;

use super::{Family, ask, list, map, only, text};
use crate::jinja::{
    args::{Argument, Result, bind, refuse},
    encodings, patterns,
    values::{self, from_json},
};

pub const FUNCTIONS: Family = &[
    ("file.file_exists", |state, args| is_kind(state, "file.file_exists", args, "file")),
    ("file.directory_exists", |state, args| is_kind(state, "file.directory_exists", args, "dir")),
    ("file.is_link", |state, args| is_kind(state, "file.is_link", args, "link")),
    ("file.is_blkdev", |state, args| is_kind(state, "file.is_blkdev", args, "block")),
    ("file.path_exists_glob", |state, args| Ok((!expand(state, &only(args, "path")?)?.is_empty()).into())),
    ("file.find", find),
    ("file.stats", |state, args| {
        let [path, _, follows] = bind(args, ["path", "hash_type", "follow_symlinks"])?;
        Ok(map(&stat(state, path.text()?, follows.flag_or(true))?))
    }),
    ("file.get_mode", |state, args| field(state, args, "mode")),
    ("file.get_user", |state, args| field(state, args, "user")),
    ("file.get_group", |state, args| field(state, args, "group")),
    ("file.get_uid", |state, args| field(state, args, "uid")),
    ("file.get_gid", |state, args| field(state, args, "gid")),
    ("file.read", |state, args| read(state, &only(args, "path")?)),
    ("file.get_hash", |state, args| {
        let [path, form] = bind(args, ["path", "form"])?;
        let content = read(state, path.text()?)?;
        if content.text()?.contains(char::REPLACEMENT_CHARACTER) {
            return Err(refuse("file.get_hash reads only text: use cmd.run with sha256sum"));
        }
        encodings::digest(form.text_or("sha256")?, &[content])
    }),
    ("file.search", |state, args| {
        let [path, pattern, may_lack] = bind(args, ["path", "pattern", "ignore_if_missing"])?;
        search(state, &path, pattern, may_lack.is_true())
    }),
    ("file.contains_regex", |state, args| {
        let [path, pattern] = bind(args, ["path", "regex"])?;
        search(state, &path, pattern, true)
    }),
    ("file.contains", |state, args| {
        let [path, part] = bind(args, ["path", "text"])?;
        let pattern = patterns::escape(state, &[part.to_string().trim().into()])?;
        search(state, &path, pattern, true)
    }),
    ("file.readdir", |state, args| {
        let names = list(&ask(state, "file.readdir", Question::List(only(args, "path")?))?).items()?;
        Ok(values::list([".".into(), "..".into()].into_iter().chain(names)))
    }),
    ("file.readlink", |state, args| {
        let [path, resolve] = bind(args, ["path", "canonicalize"])?;
        let question = Question::Link { path: path.text()?.into(), resolve: resolve.is_true() };
        Ok(text(&ask(state, "file.readlink", question)?).into())
    }),
    ("alternatives.show_current", |state, args| {
        let path = format!("/etc/alternatives/{}", only(args, "name")?);
        if kind_at(state, "alternatives.show_current", &path, false)?.is_null() {
            return Ok(false.into());
        }
        Ok(text(&ask(state, "alternatives.show_current", Question::Link { path, resolve: false })?).into())
    }),
];

fn kind_at(state: &State, function: &str, path: &str, follow_symlinks: bool) -> Result<Json> {
    ask(state, function, Question::Kind { path: path.into(), follow_symlinks })
}

fn stat(state: &State, path: &str, follow_symlinks: bool) -> Result<Json> {
    ask(state, "file.stats", Question::Stat { path: path.into(), follow_symlinks })
}

fn is_kind(state: &State, function: &str, args: &[Value], kind: &str) -> Result<Value> {
    Ok((kind_at(state, function, &only(args, "path")?, kind != "link")? == kind).into())
}

fn field(state: &State, args: &[Value], name: &str) -> Result<Value> {
    let [path, follows] = bind(args, ["path", "follow_symlinks"])?;
    Ok(from_json(&stat(state, path.text()?, follows.flag_or(true))?[name]).or(""))
}

fn read(state: &State, path: &str) -> Result<Value> {
    Ok(text(&ask(state, "file.read", Question::Read(path.into()))?).into())
}

fn search(state: &State, path: &Value, pattern: Value, may_lack: bool) -> Result<Value> {
    if may_lack && kind_at(state, "file.search", path.text()?, true)?.is_null() {
        return Ok(false.into());
    }
    let found = patterns::search(&[read(state, path.text()?)?, pattern, false.into(), true.into()], false)?;
    Ok((!found.is_none()).into())
}

fn find(state: &mut State, args: &[Value]) -> Result<Value> {
    let [path, name, kinds, least, most] = bind(args, ["path", "name", "type", "mindepth", "maxdepth"])?;
    let (name, kinds, most) = (name.text_or("*")?, kinds.text_or("fdlbcps")?, most.int_or(i64::MAX)?);
    let mut pending: Vec<_> = expand(state, path.text()?)?.into_iter().map(|path| (path, 0)).collect();
    let mut found = Vec::new();
    while let Some((path, depth)) = pending.pop() {
        let kind = kind_at(state, "file.find", &path, depth == 0)?;
        if kind == "dir" && depth < most {
            let names = list(&ask(state, "file.find", Question::List(path.clone()))?).items()?;
            pending.extend(names.iter().map(|name| (format!("{path}/{name}"), depth + 1)));
        }
        let is_of_kind = text(&kind).chars().next().is_some_and(|letter| kinds.contains(letter));
        if is_of_kind
            && depth >= least.int_or(0)?
            && glob::matches(name, path.rsplit('/').next().unwrap_or_default())
        {
            found.push(path);
        }
    }
    found.sort();
    Ok(values::list(found))
}

/// The paths that a glob matches.
fn expand(state: &State, pattern: &str) -> Result<Vec<String>> {
    let mut paths = vec![String::new()];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        let mut below = Vec::new();
        for path in paths {
            if !glob::is_pattern(part) {
                below.push(format!("{path}/{part}"));
            } else if kind_at(state, "file.path_exists_glob", &format!("{path}/"), true)? == "dir" {
                let names = list(&ask(state, "file.path_exists_glob", Question::List(format!("{path}/")))?)
                    .items()?;
                let fits =
                    |name: &&str| glob::matches(part, name) && name.starts_with('.') == part.starts_with('.');
                below.extend(
                    names.iter().filter_map(Value::as_str).filter(fits).map(|name| format!("{path}/{name}")),
                );
            }
        }
        paths = below;
    }
    let there = |path: String| {
        Ok((!kind_at(state, "file.path_exists_glob", &path, false)?.is_null()).then_some(path))
    };
    paths.into_iter().filter_map(|path| there(path).transpose()).collect()
}
