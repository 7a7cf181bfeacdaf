//! Python's methods of lists and maps.

use minijinja::{ErrorKind, State, Value};

use super::{
    args::{Argument, Result, bind, fail, refuse, split},
    limits, secrecy, strings,
    values::{self, Dict, List},
};
use crate::data::MAX_ITEMS;

pub fn call(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value> {
    let made = if let Some(text) = value.as_str() {
        limits::text(1, text.len())?;
        let made = strings::call(state, text, method, args)?;
        secrecy::follow(state, method, value, made)
    } else if let Some(dict) = value.downcast_object_ref::<Dict>() {
        dict_method(value, dict, method, args)
    } else if values::is_list(value) {
        list_method(&values::own(value.clone())?, method, args)
    } else {
        Err(ErrorKind::UnknownMethod.into())
    };
    limits::hold(made?)
}

/// The entries that `dict(...)` and `update(...)` are given: a map or pairs, then named ones.
pub fn entries_of(args: &[Value]) -> Result<Vec<(Value, Value)>> {
    let (positional, named) = split(args);
    let mut entries = Vec::new();
    for source in positional {
        if !values::is_list(source) {
            entries.extend(values::pairs(source)?);
            continue;
        }
        for pair in source.items()? {
            let [key, value] =
                pair.items()?.try_into().map_err(|_| refuse("expected pairs of a key and a value"))?;
            entries.push((key, value));
        }
    }
    entries.extend(named);
    Ok(entries)
}

fn dict_method(this: &Value, dict: &Dict, method: &str, args: &[Value]) -> Result<Value> {
    let key_and_default = || bind(args, ["key", "default"]);
    Ok(match method {
        "get" => {
            let [key, default] = key_and_default()?;
            dict.get(&key).unwrap_or_else(|| default.or(()))
        }
        "keys" | "iterkeys" => values::list(dict.entries.read().keys()),
        "values" | "itervalues" => values::list(dict.entries.read().values()),
        "items" | "iteritems" => {
            values::list(dict.entries.read().iter().map(|(key, value)| values::tuple([key, value])))
        }
        "has_key" | "__contains__" => dict.position(&key_and_default()?[0]).is_some().into(),
        "copy" => values::shallow_copy(this)?,
        "update" => entries_of(args)?
            .into_iter()
            .try_for_each(|(key, value)| values::insert(this, key, value))?
            .into(),
        "__setitem__" => {
            let [key, value] = key_and_default()?;
            values::insert(this, key, value)?.into()
        }
        "setdefault" => {
            let [key, default] = key_and_default()?;
            if dict.position(&key).is_none() {
                values::insert(this, key.clone(), default.or(()))?;
            }
            dict.get(&key).into()
        }
        "pop" | "__delitem__" => {
            let [key, default] = key_and_default()?;
            match dict.position(&key) {
                Some(index) => dict.entries.write().shift_remove_index(index).map(|(_, value)| value).into(),
                None if default.is_undefined() => {
                    return Err(fail(format!("the map has no key {key:?} to pop")));
                }
                None => default,
            }
        }
        "popitem" => {
            let (key, value) =
                dict.entries.write().pop().ok_or_else(|| refuse("cannot pop from an empty map"))?;
            values::tuple([key, value])
        }
        "clear" => {
            dict.entries.write().clear();
            ().into()
        }
        _ => return Err(ErrorKind::UnknownMethod.into()),
    })
}

fn list_method(this: &Value, method: &str, args: &[Value]) -> Result<Value> {
    let only = || bind(args, ["value"]).map(|[value]| value);
    let index = || {
        let wanted = only()?;
        this.try_iter()?
            .position(|item| item == wanted)
            .ok_or_else(|| fail(format!("{wanted:?} is not in the list")))
    };
    match method {
        "index" => return Ok(index()?.into()),
        "count" => {
            return only()
                .and_then(|wanted| Ok(this.try_iter()?.filter(|item| *item == wanted).count().into()));
        }
        "copy" => return Ok(values::list(this.items()?)),
        _ => {}
    }
    let list = this.downcast_object_ref::<List>().ok_or(ErrorKind::UnknownMethod)?;
    let length = list.read().len() as i64;
    let from_start = |index: i64| if index < 0 { index + length } else { index };
    match method {
        "append" => {
            let item = values::admit(this, only()?)?;
            list.write().push(item);
        }
        "extend" => {
            let items = only()?
                .items()?
                .into_iter()
                .map(|item| values::admit(this, item))
                .collect::<Result<Vec<_>>>()?;
            list.write().extend(items);
        }
        "insert" => {
            let [index, item] = bind(args, ["index", "value"])?;
            let (index, item) = (from_start(index.int_or(0)?).clamp(0, length), values::admit(this, item)?);
            list.write().insert(index as usize, item);
        }
        "pop" => {
            return match from_start(only()?.int_or(-1)?) {
                index if (0..length).contains(&index) => Ok(list.write().remove(index as usize)),
                _ => Err(refuse("the list has no such item to pop")),
            };
        }
        "remove" => {
            let index = index()?;
            list.write().remove(index);
        }
        "sort" => {
            let [reverse] = bind(args, ["reverse"])?;
            let mut items = this.items()?;
            items.sort_by(|a, b| if reverse.is_true() { b.cmp(a) } else { a.cmp(b) });
            *list.write() = items;
        }
        "reverse" => list.write().reverse(),
        "clear" => list.write().clear(),
        _ => return Err(ErrorKind::UnknownMethod.into()),
    }
    if list.read().len() > MAX_ITEMS {
        return Err(refuse(format!("a list has more than {MAX_ITEMS} items: look for a runaway loop")));
    }
    Ok(().into())
}
