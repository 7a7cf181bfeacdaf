//! The `salt` object: the execution functions that need nothing but the node's data and the tree.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
};

use minijinja::{State, Value, value::Object};

use super::{
    args::{Argument, Callable, Result, bind, fail, located, refuse, split, width},
    encodings, limits, lookup, merge, network, node, random, rewrite,
    scope::Scope,
    text, values,
};
use crate::{
    data::{self, YamlStyle},
    error::hint,
    files::{clean, folder_of, salt_path},
    lint::Notes,
};

const MAX_NESTED_RENDERERS: usize = 8;

const FUNCTIONS: &[(&str, Callable)] = &[
    ("pillar.get", lookup::pillar_get),
    ("pillar.fetch", lookup::pillar_get),
    ("pillar.items", |state, _| Ok(Scope::of(state)?.pillar.clone())),
    ("pillar.raw", |state, _| Ok(Scope::of(state)?.pillar.clone())),
    ("pillar.item", |state, args| lookup::item(&Scope::of(state)?.pillar, args)),
    ("pillar.ls", |state, _| Ok(values::list(Scope::of(state)?.pillar.items()?))),
    ("pillar.keys", |state, args| Ok(values::list(lookup::pillar_get(state, args)?.items()?))),
    ("pillar.filter_by", |state, args| lookup::filter_by(&Scope::of(state)?.pillar, "pillar", args)),
    ("grains.get", lookup::grains_get),
    ("grains.fetch", lookup::grains_get),
    ("grains.items", |state, _| Ok(Scope::of(state)?.grains.clone())),
    ("grains.item", |state, args| lookup::item(&Scope::of(state)?.grains, args)),
    ("grains.ls", |state, _| Ok(values::list(Scope::of(state)?.grains.items()?))),
    ("grains.has_value", |state, args| Ok(lookup::grains_get(state, args)?.is_true().into())),
    ("grains.filter_by", |state, args| lookup::filter_by(&Scope::of(state)?.grains, "grain", args)),
    ("config.get", lookup::config_get),
    ("config.option", lookup::config_get),
    ("mine.get", lookup::mine_get),
    ("match.compound", |state, args| lookup::matches(state, "compound", args)),
    ("match.glob", |state, args| lookup::matches(state, "glob", args)),
    ("match.list", |state, args| lookup::matches(state, "list", args)),
    ("match.pcre", |state, args| lookup::matches(state, "pcre", args)),
    ("match.grain", |state, args| lookup::matches(state, "grain", args)),
    ("match.grain_pcre", |state, args| lookup::matches(state, "grain_pcre", args)),
    ("match.pillar", |state, args| lookup::matches(state, "pillar", args)),
    ("match.ipcidr", |state, args| lookup::matches(state, "ipcidr", args)),
    ("defaults.get", defaults_get),
    ("defaults.merge", merge::defaults_merge),
    ("defaults.update", merge::defaults_update),
    ("defaults.deepcopy", |_, args| values::deep_copy(&bind(args, ["source"])?[0])),
    ("slsutil.merge", merge::slsutil_merge),
    ("slsutil.merge_all", merge::slsutil_merge_all),
    ("slsutil.update", merge::slsutil_update),
    ("slsutil.renderer", renderer),
    ("slsutil.serialize", serialize),
    ("slsutil.deserialize", deserialize),
    ("slsutil.boolstr", boolstr),
    ("slsutil.banner", banner),
    ("slsutil.findup", findup),
    ("slsutil.file_exists", |state, args| Ok(Scope::of(state)?.files.has(&path(args)?).into())),
    ("slsutil.dir_exists", |state, args| Ok(folders(&*Scope::of(state)?).contains(&path(args)?).into())),
    ("cp.list_master", |state, args| {
        listing(Scope::of(state)?.files.paths().map(Into::into).collect(), args)
    }),
    ("cp.list_master_dirs", |state, args| listing(folders(&*Scope::of(state)?), args)),
    ("cp.list_master_symlinks", |_, _| Ok(values::dict([]))),
    ("cp.list_states", |state, args| listing(Scope::of(state)?.files.sls_names(), args)),
    ("cp.get_file_str", |state, args| {
        Ok(text_of(&*Scope::of(state)?, &bind(args, ["path", "saltenv"])?[0])?.1.into())
    }),
    ("file.join", |_, args| join(args)),
    ("file.basename", |_, args| Ok(bind(args, ["path"])?[0].text()?.rsplit('/').next().into())),
    ("file.dirname", dirname),
    ("file.normpath", normpath),
    ("hashutil.base64_b64encode", encodings::base64_encode),
    ("hashutil.base64_b64decode", encodings::base64_decode),
    ("hashutil.base64_encodestring", encodings::base64_lines),
    ("hashutil.base64_decodestring", encodings::base64_decode),
    ("hashutil.md5_digest", |_, args| encodings::digest("md5", args)),
    ("hashutil.sha256_digest", |_, args| encodings::digest("sha256", args)),
    ("hashutil.sha512_digest", |_, args| encodings::digest("sha512", args)),
    ("network.ip_addrs", |state, args| network::addresses(&Scope::of(state)?.grains, "ip4_interfaces", args)),
    ("network.ip_addrs6", |state, args| {
        network::addresses(&Scope::of(state)?.grains, "ip6_interfaces", args)
    }),
    ("network.get_hostname", |state, _| Scope::of(state)?.grains.get_attr("nodename")),
    ("network.ipaddrs", |state, args| network::addresses(&Scope::of(state)?.grains, "ip4_interfaces", args)),
    ("network.ipaddrs6", |state, args| network::addresses(&Scope::of(state)?.grains, "ip6_interfaces", args)),
    ("network.get_fqdn", |state, _| Scope::of(state)?.grains.get_attr("fqdn")),
    ("network.interface_ip", |state, args| {
        let found = network::addresses(
            &Scope::of(state)?.grains,
            "ip4_interfaces",
            &[bind(args, ["iface"])?[0].clone(), true.into()],
        )?;
        Ok(found.get_item_by_index(0)?.or(""))
    }),
    ("network.hw_addr", |state, args| {
        Scope::of(state)?.grains.get_attr("hwaddr_interfaces")?.get_item(&bind(args, ["iface"])?[0])
    }),
    ("network.in_subnet", |state, args| {
        let range = bind(args, ["cidr"])?[0].clone();
        let within = |grain| {
            network::addresses(&Scope::of(state)?.grains, grain, &[().into(), false.into(), range.clone()])
        };
        Ok((within("ip4_interfaces")?.is_true() || within("ip6_interfaces")?.is_true()).into())
    }),
    ("network.calc_net", network::containing),
    ("network.convert_cidr", network::parts),
    ("network.is_private", |_, args| {
        network::is_ip(&[bind(args, ["ip_addr"])?[0].clone(), "private".into()], |_| true)
    }),
    ("network.is_loopback", |_, args| {
        network::is_ip(&[bind(args, ["ip_addr"])?[0].clone(), "lo".into()], |_| true)
    }),
    ("network.ip_in_subnet", network::in_subnet),
    ("grains.equals", |state, args| {
        let [key, value] = bind(args, ["key", "value"])?;
        Ok((lookup::grains_get(state, &[key])?.to_string() == value.to_string()).into())
    }),
    ("pillar.data", |state, _| Ok(Scope::of(state)?.pillar.clone())),
    ("hashutil.digest", |_, args| {
        let [text, algorithm] = bind(args, ["instr", "checksum"])?;
        encodings::digest(algorithm.text_or("md5")?, &[text])
    }),
    ("random.rand_int", random::between),
    ("random.seed", random::seeded),
    ("test.true", |_, _| Ok(true.into())),
    ("test.false", |_, _| Ok(false.into())),
    ("test.version", |state, _| Scope::of(state)?.grains.get_attr("saltversion")),
    ("test.provider", |state, args| {
        let is_debian = Scope::of(state)?.grains.get_attr("os_family")?.as_str() == Some("Debian");
        Ok(match bind(args, ["module"])?[0].text()? {
            "service" => "systemd_service",
            "pkg" => {
                if is_debian {
                    "aptpkg"
                } else {
                    "yumpkg"
                }
            }
            _ => return Err(refuse("test.provider knows the modules service and pkg")),
        }
        .into())
    }),
    ("log.trace", |_, _| Ok(true.into())),
    ("log.debug", |_, _| Ok(true.into())),
    ("log.info", |_, _| Ok(true.into())),
    ("log.warning", warn),
    ("log.error", warn),
    ("log.critical", warn),
    ("log.exception", warn),
    ("test.ping", |_, _| Ok(true.into())),
    ("test.echo", |_, args| bind(args, ["text"]).map(|[text]| text)),
];

/// Salt has these modules too, so `salt.module.function()` explains the refusal. A function that is not here
/// is undefined, so that `'module.function' in salt` can test for it.
const OTHER_MODULES: &[&str] = &[
    "cron", "disk", "http", "kmod", "pip", "ps", "publish", "random", "saltutil", "sdb", "shadow", "ssh",
    "state", "sys", "system", "x509",
];

fn all() -> impl Iterator<Item = &'static (&'static str, Callable)> {
    FUNCTIONS.iter().chain(node::FAMILIES.iter().copied().flatten())
}

pub fn exists(name: &str) -> bool {
    all().any(|(known, _)| *known == name)
}

pub fn refusal(name: &str) -> String {
    let hint = hint(name, all().map(|(known, _)| *known));
    let remedy = if hint.is_empty() {
        ": docs/states.md lists the functions, and `cmd.run` can do the rest"
    } else {
        &hint
    };
    format!("a template cannot call `{name}`{remedy}")
}

/// `salt`, `salt.module` or `salt['module.function']`, by how much of the name it has.
#[derive(Debug)]
pub struct Salt {
    name: String,
    notes: Option<Arc<Notes>>,
}

impl Salt {
    pub fn new(notes: Option<Arc<Notes>>) -> Self {
        Self { name: String::new(), notes }
    }

    fn inner(&self, key: &str) -> Self {
        let name = if self.name.is_empty() { key.to_owned() } else { format!("{}.{key}", self.name) };
        Self { name, notes: self.notes.clone() }
    }

    pub fn is_function(&self) -> bool {
        exists(&self.name)
    }
}

impl Object for Salt {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let inner = self.inner(key.as_str()?);
        let is_meant = |known: &str| {
            known.strip_prefix(&inner.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let is_known = all().any(|(known, _)| is_meant(known))
            || OTHER_MODULES.contains(&&*inner.name)
            || self.notes.as_ref().is_some_and(|notes| notes.stands_in_for(is_meant));
        is_known.then(|| Value::from_object(inner))
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value> {
        if self.name.is_empty() && method == "get" {
            let [name, default] = bind(args, ["key", "default"])?;
            return Ok(self.get_value(&name).unwrap_or_else(|| default.or(())));
        }
        Arc::new(self.inner(method)).call(state, args)
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }

    fn call(self: &Arc<Self>, state: &mut State<'_, '_>, args: &[Value]) -> Result<Value> {
        match all().find(|(known, _)| *known == self.name) {
            Some((_, function)) => {
                args.iter().try_for_each(|arg| limits::text(1, limits::length(arg)))?;
                limits::hold(function(state, args)?)
            }
            None if self.notes.as_ref().is_some_and(|notes| notes.reach(state.name(), &self.name)) => {
                Ok("".into())
            }
            None => Err(refuse(refusal(&self.name))),
        }
    }
}

fn warn(state: &mut State, args: &[Value]) -> Result<Value> {
    let scope = Scope::of(state)?;
    let mut message = bind(args, ["message"])?[0].to_string();
    scope.secrets.redactor().text(&mut message);
    // A pillar file's own secrets are not known until it has been rendered.
    if !scope.discreet {
        tracing::warn!(node = scope.id, template = state.name(), "{message}");
    }
    Ok(true.into())
}

fn path(args: &[Value]) -> Result<String> {
    clean(bind(args, ["path", "saltenv"])?[0].text()?).map_err(located)
}

fn folders(scope: &Scope) -> BTreeSet<String> {
    scope
        .files
        .paths()
        .flat_map(|path| path.match_indices('/').map(|(end, _)| path[..end].to_owned()))
        .collect()
}

fn listing(paths: BTreeSet<String>, args: &[Value]) -> Result<Value> {
    let [_, prefix] = bind(args, ["saltenv", "prefix"])?;
    let prefix = prefix.text_or("")?.trim_matches('/');
    Ok(values::list(paths.into_iter().filter(|path| path.starts_with(prefix))))
}

/// The path and the text of a file in the tree.
fn text_of(scope: &Scope, address: &Value) -> Result<(String, String)> {
    let path = salt_path(address.text()?).ok_or_else(|| refuse("a template can read only salt:// files"))?;
    let path = path.map_err(located)?;
    let text = scope
        .files
        .text(&path)
        .map_err(located)?
        .ok_or_else(|| fail(format!("there is no file {address}")))?;
    Ok((path, text))
}

fn findup(state: &mut State, args: &[Value]) -> Result<Value> {
    let [start, names, _] = bind(args, ["startpath", "filenames", "saltenv"])?;
    let names = if values::is_list(&names) { names.items()? } else { vec![names] };
    let (scope, start) = (Scope::of(state)?, clean(start.text_or("")?).map_err(located)?);
    std::iter::successors(Some(start.as_str()), |folder| (!folder.is_empty()).then(|| folder_of(folder)))
        .flat_map(|folder| names.iter().filter_map(move |name| clean(&format!("{folder}/{name}")).ok()))
        .find(|path| scope.files.has(path))
        .map(Value::from)
        .ok_or_else(|| fail(format!("none of {names:?} is in {start} or above it")))
}

fn renderer(state: &mut State, args: &[Value]) -> Result<Value> {
    let (positional, named) = split(args);
    let mut given = bind(positional, ["path", "string", "default_renderer"])?;
    let mut context = Vec::new();
    for (name, value) in named {
        match ["path", "string", "default_renderer"].iter().position(|known| name.as_str() == Some(known)) {
            Some(index) => given[index] = value,
            None => context.push((name, value)),
        }
    }
    let ([address, string, pipe], scope) = (given, Scope::of(state)?);
    let (path, text) = match address.is_given() {
        true => text_of(&scope, &address)?,
        false => (format!("{} (inline template)", state.name()), string.text()?.to_owned()),
    };
    pipe.text_or("jinja|yaml")?.split('|').try_fold(Value::from(text), |input, step| match step.trim() {
        "yaml" => encodings::load_yaml(state, &[input, path.as_str().into()]),
        "json" => encodings::load_json(state, &[input]),
        "jinja" => {
            if scope.nesting.fetch_add(1, Ordering::Relaxed) >= MAX_NESTED_RENDERERS {
                return Err(refuse(format!(
                    "slsutil.renderer is nested more than {MAX_NESTED_RENDERERS} deep"
                )));
            }
            let (source, variables) = (
                rewrite::rewrite(&path, input.text()?).map_err(located)?,
                scope.variables("", &path, context.clone()),
            );
            let rendered = state.env().render_named_str(&path, &source, variables);
            scope.nesting.fetch_sub(1, Ordering::Relaxed);
            let rendered = rendered.map_err(|error| fail("slsutil.renderer failed").with_source(error))?;
            scope.keep(rendered.len()).map_err(located)?;
            Ok(super::with_final_newline(rendered, &source).into())
        }
        _ => Err(refuse("the only renderers are jinja, yaml and json")),
    })
}

fn serialize(_: &mut State, args: &[Value]) -> Result<Value> {
    let [format, value, flow, indent, sort, _] =
        bind(args, ["serializer", "obj", "default_flow_style", "indent", "sort_keys", "allow_unicode"])?;
    match format.text()? {
        "yaml" => {
            let mut item = values::to_item(&value)?;
            if sort.flag_or(true) {
                item.sort();
            }
            let style = if flow.is_given() {
                if flow.is_true() { YamlStyle::Flow } else { YamlStyle::Block }
            } else {
                YamlStyle::Mixed
            };
            Ok(data::to_yaml(&item, style).into())
        }
        "json" => Ok(encodings::json_text(&value, sort.is_true(), &indent, false)?.into()),
        format => data::serialize(format, &[], values::to_item(&value)?).map(Value::from).map_err(fail),
    }
}

fn deserialize(state: &mut State, args: &[Value]) -> Result<Value> {
    let [format, text] = bind(args, ["serializer", "stream_or_string"])?;
    match format.text()? {
        "yaml" => encodings::load_yaml(state, &[text]),
        "json" => encodings::load_json(state, &[text]),
        _ => Err(refuse("slsutil.deserialize reads yaml and json")),
    }
}

/// `formula:a:b` is the key `a:b` in `formula/defaults.yaml` or `.json`.
fn defaults_get(state: &mut State, args: &[Value]) -> Result<Value> {
    let ([key, default], scope) = (bind(args, ["key", "default"])?, Scope::of(state)?);
    let (formula, key) = key.text()?.split_once(':').unwrap_or((key.text()?, ""));
    for kind in ["yaml", "json"] {
        let path = clean(&format!("{}/defaults.{kind}", formula.replace('.', "/"))).map_err(located)?;
        let Some(text) = scope.files.text(&path).map_err(located)? else { continue };
        let load = if kind == "yaml" { encodings::load_yaml } else { encodings::load_json };
        let data = load(state, &[text.into(), path.into()])?;
        let found = if key.is_empty() {
            Some(data)
        } else {
            lookup::traverse(&data, &key.into(), &Value::UNDEFINED)?
        };
        return Ok(found.unwrap_or(default.or("")));
    }
    Ok(default.or(""))
}

/// A boxed comment for the top of a managed file.
fn banner(_: &mut State, args: &[Value]) -> Result<Value> {
    let names = ["width", "commentchar", "borderchar", "blockstart", "blockend", "title", "text", "newline"];
    let [columns, comment, border, start, end, title, text, newline] = bind(args, names)?;
    let (comment, border) = (comment.text_or("#")?.trim_end(), border.text_or("#")?);
    let inner = width(&columns, 72)?.saturating_sub(2 * comment.trim().chars().count() + 2);
    limits::text(inner + 2, border.len())?;
    let edge = format!("{comment}{}{}", border.repeat(inner + 2), comment.trim());
    let wrapped = |text| text::wrap(text, inner, true, true).into_iter();
    let title = wrapped(title.text_or("MANAGED BY SALTERN")?).map(|line| format!("{line:^inner$}"));
    let text = wrapped(
        text.text_or("A change made here is lost at the next highstate: make it in the state tree.")?,
    );
    let rows = limits::gather(title.chain([String::new()]).chain(text))?;
    limits::text(rows.len(), inner + 2 * comment.len())?;
    let rows = rows.into_iter().map(|row| format!("{comment} {row:inner$} {}", comment.trim()));
    let [start, end] = [start, end].map(|line| line.as_str().map(String::from));
    let lines: Vec<_> =
        start.into_iter().chain([edge.clone()]).chain(rows).chain([edge]).chain(end).collect();
    Ok((lines.join("\n") + if newline.is_true() { "\n" } else { "" }).into())
}

fn boolstr(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value, yes, no] = bind(args, ["value", "true", "false"])?;
    Ok(if value.is_true() { yes.or("true") } else { no.or("false") })
}

fn join(parts: &[Value]) -> Result<Value> {
    let path = parts.iter().map(Argument::text).collect::<Result<std::path::PathBuf>>()?;
    Ok(path.to_string_lossy().into())
}

fn dirname(_: &mut State, args: &[Value]) -> Result<Value> {
    let [path] = bind(args, ["path"])?;
    let folder = folder_of(path.text()?).trim_end_matches('/');
    Ok(if folder.is_empty() && path.text()?.starts_with('/') { "/" } else { folder }.into())
}

fn normpath(_: &mut State, args: &[Value]) -> Result<Value> {
    let [path] = bind(args, ["path"])?;
    let root = if path.text()?.starts_with('/') { "/" } else { "" };
    let mut parts = Vec::new();
    for part in path.text()?.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || (parts.pop_if(|last| *last != "..").is_none() && root.is_empty()) {
            parts.push(part);
        }
    }
    Ok(if parts.is_empty() && root.is_empty() {
        ".".into()
    } else {
        format!("{root}{}", parts.join("/")).into()
    })
}
