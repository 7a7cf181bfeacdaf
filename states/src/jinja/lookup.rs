//! Looking things up in pillar, grains and other nodes' facts.

use minijinja::{State, Value};
use saltern_model::Facts;
use saltern_model::glob;
use serde_json::Value as Json;

use super::{
    args::{Argument, Result, bind, fail, refuse, split},
    merge, network,
    scope::Scope,
    values::{self, get, is_list, is_map},
};
use crate::{Subject, Target};

/// Follows a path such as `a:b:0` through maps and lists.
pub fn traverse(data: &Value, path: &Value, delimiter: &Value) -> Result<Option<Value>> {
    let keys = match path.as_str() {
        Some(path) => path.split(delimiter.text_or(":")?).map(Value::from).collect(),
        None if is_list(path) => path.items()?,
        None if path.is_undefined() => return Err(refuse("the key to look up is undefined")),
        None => vec![path.clone()],
    };
    Ok(keys.iter().try_fold(data.clone(), |data, key| {
        let number = key.as_i64().or_else(|| key.as_str()?.parse().ok()).map(Value::from);
        if is_map(&data) {
            return get(&data, key).or_else(|| get(&data, &number?));
        }
        let mut items = data.try_iter().ok().filter(|_| is_list(&data))?;
        let embedded = items.find_map(|item| get(&item, key).filter(|_| is_map(&item)));
        embedded.or_else(|| data.get_item(&number?).ok().filter(|item| !item.is_undefined()))
    }))
}

/// Salt's default for a default is the empty string.
fn or_empty(default: Value) -> Value {
    if default.is_undefined() { "".into() } else { default }
}

pub fn pillar_get(state: &mut State, args: &[Value]) -> Result<Value> {
    let [key, default, merges, lists, delimiter, ..] = bind(
        args,
        ["key", "default", "merge", "merge_nested_lists", "delimiter", "pillarenv", "saltenv", "unmask"],
    )?;
    match traverse(&Scope::of(state)?.pillar, &key, &delimiter)?.filter(Argument::is_given) {
        Some(found) if merges.is_true() && is_map(&default) && is_map(&found) => {
            merge::merged(&default, &found, "recurse", lists.is_true())
        }
        Some(found) if merges.is_true() && is_list(&default) && is_list(&found) => {
            let default = default.items()?;
            Ok(values::list(
                default.iter().cloned().chain(found.try_iter()?.filter(|item| !default.contains(item))),
            ))
        }
        Some(found) => Ok(found),
        None if merges.is_true() => values::deep_copy(&or_empty(default)),
        None => Ok(or_empty(default)),
    }
}

pub fn grains_get(state: &mut State, args: &[Value]) -> Result<Value> {
    let [key, default, delimiter, _] = bind(args, ["key", "default", "delimiter", "ordered"])?;
    Ok(traverse(&Scope::of(state)?.grains, &key, &delimiter)?.unwrap_or(or_empty(default)))
}

pub fn config_get(state: &mut State, args: &[Value]) -> Result<Value> {
    let [key, default, delimiter, strategy, omit_opts, omit_pillar, _, omit_grains] = bind(
        args,
        ["key", "default", "delimiter", "merge", "omit_opts", "omit_pillar", "omit_master", "omit_grains"],
    )?;
    let scope = Scope::of(state)?;
    let mut found = Vec::new();
    for (source, omitted) in
        [(&scope.opts, omit_opts), (&scope.grains, omit_grains), (&scope.pillar, omit_pillar)]
    {
        found.extend(
            traverse(source, &key, &delimiter)?.filter(|value| value.is_given() && !omitted.is_true()),
        );
    }
    let mut found = found.into_iter();
    let Some(first) = found.next() else { return Ok(or_empty(default)) };
    if !strategy.is_true() || !is_map(&first) {
        return Ok(first);
    }
    found.filter(is_map).try_fold(first, |over, base| merge::merged(&base, &over, strategy.text()?, false))
}

/// `grains.item` and `pillar.item`.
pub fn item(data: &Value, args: &[Value]) -> Result<Value> {
    let (keys, _) = split(args);
    let [default, delimiter] = bind(&args[keys.len()..], ["default", "delimiter"])?;
    let entry = |key: &Value| {
        Ok((key.clone(), traverse(data, key, &delimiter)?.unwrap_or(or_empty(default.clone()))))
    };
    Ok(values::dict(keys.iter().map(entry).collect::<Result<Vec<_>>>()?))
}

/// `grains.filter_by` and `pillar.filter_by`: `selector` is the name of the second argument.
pub fn filter_by(data: &Value, selector: &str, args: &[Value]) -> Result<Value> {
    let [table, key, over, default, base] =
        bind(args, ["lookup_dict", selector, "merge", "default", "base"])?;
    let wanted =
        traverse(data, &key.or("os_family"), &Value::UNDEFINED)?.unwrap_or(values::list::<Value>([]));
    let wanted = if is_list(&wanted) { wanted.items()? } else { vec![wanted] };
    let entries = values::pairs(&table)?;
    let matching = wanted.iter().find_map(|wanted| {
        entries.iter().find(|(pattern, _)| glob::matches(&pattern.to_string(), &wanted.to_string()))
    });
    let matching = matching.map(|(_, value)| value.clone()).filter(Argument::is_given);
    let mut chosen = matching.or_else(|| get(&table, &default.or("default"))).unwrap_or_default().or(());
    if let Some(base) = get(&table, &base).filter(|_| base.is_true()) {
        if chosen.is_none() {
            chosen = base;
        } else if is_map(&base) {
            chosen = merge::merged(&base, &chosen, "recurse", false)?;
        }
    }
    if chosen.is_none() && wanted.iter().any(|value| value.to_string().contains(Facts::UNKNOWN)) {
        let key = key.or("os_family");
        return Err(refuse(format!(
            "the grain {key} is not known without the node: add --grain {key}=VALUE"
        )));
    }
    if over.is_true() {
        chosen = chosen.or(values::dict([]));
        merge::update(&chosen, &values::deep_copy(&over)?, false)?;
    }
    Ok(chosen)
}

fn target(kind: &str, text: &Value) -> Result<Target> {
    let text = match is_list(text) {
        true => text.try_iter()?.map(|id| id.to_string()).collect::<Vec<_>>().join(","),
        false => text.text()?.to_owned(),
    };
    Target::of_kind(kind, &text).map_err(|error| fail(error.0))
}

/// `match.glob`, `match.compound` and the rest.
pub fn matches(state: &mut State, kind: &str, args: &[Value]) -> Result<Value> {
    let [text, id] = bind(args, ["tgt", "minion_id"])?;
    let scope = Scope::of(state)?;
    let (grains, pillar) =
        (values::to_item(&scope.grains)?.to_json(), values::to_item(&scope.pillar)?.to_json());
    Ok(target(kind, &text)?
        .matches(&Subject { id: id.text_or(&scope.id)?, grains: &grains, pillar: &pillar })
        .into())
}

pub fn mine_get(state: &mut State, args: &[Value]) -> Result<Value> {
    let [text, function, kind, exclude_self, old_kind] =
        bind(args, ["tgt", "fun", "tgt_type", "exclude_minion", "expr_form"])?;
    let target = target(kind.or(old_kind).text_or("glob")?, &text)?;
    if target.needs_pillar() {
        return Err(refuse(
            "mine.get cannot match on other nodes' pillar or roles: match on names or grains",
        ));
    }
    let answer: fn(&Json) -> Result<Value> = match function.text()? {
        "grains.items" => |grains| Ok(values::from_json(grains)),
        "network.ip_addrs" => |grains| network::addresses(&values::from_json(grains), "ip4_interfaces", &[]),
        "network.ip_addrs6" => |grains| network::addresses(&values::from_json(grains), "ip6_interfaces", &[]),
        "network.get_hostname" => |grains| Ok(values::from_json(&grains["nodename"])),
        "test.ping" => |_| Ok(true.into()),
        // Without a master, Salt's mine is empty too.
        _ if !Scope::of(state)?.on_master => return Ok(values::dict([])),
        _ => {
            return Err(refuse(
                "the mine holds grains.items, network.ip_addrs, network.ip_addrs6, network.get_hostname and test.ping",
            ));
        }
    };
    let scope = Scope::of(state)?;
    let mut answers = Vec::new();
    for (id, grains) in scope.mine.iter() {
        if target.matches(&Subject { id, grains, pillar: &Json::Null })
            && !(exclude_self.is_true() && *id == scope.id)
        {
            answers.push((id.into(), answer(grains)?));
        }
    }
    Ok(values::dict(answers))
}
