//! Salt's filters on lists and maps.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use minijinja::{
    State, Value,
    value::{Object, Rest},
};

use super::{
    args::{Argument, Result, bind, refuse},
    lookup,
    values::{self, is_list},
};

fn distinct(items: impl IntoIterator<Item = Value>) -> Value {
    values::list(items.into_iter().collect::<indexmap::IndexSet<_>>())
}

pub fn unique(state: &mut State, args: &[Value]) -> Result<Value> {
    match args {
        [list] => Ok(distinct(list.items()?)),
        _ => Value::from_function(minijinja::filters::unique).call(state, args),
    }
}

/// The items of two lists for which `keep(in_first, in_second)` holds, in order and once each.
pub fn combine(args: &[Value], keep: fn(bool, bool) -> bool) -> Result<Value> {
    let [first, second] = bind(args, ["lst1", "lst2"])?;
    let (first, second) = (first.items()?, second.items()?);
    Ok(distinct(
        first.iter().chain(&second).filter(|item| keep(first.contains(item), second.contains(item))).cloned(),
    ))
}

pub fn flatten(_: &mut State, args: &[Value]) -> Result<Value> {
    fn add(flat: &mut Vec<Value>, list: &Value, levels: i64, nulls: bool) -> Result<()> {
        for item in list.items()? {
            if is_list(&item) && levels > 0 {
                add(flat, &item, levels - 1, nulls)?;
            } else if nulls || !item.is_none() {
                flat.push(item);
            }
        }
        Ok(())
    }
    let [list, levels, nulls] = bind(args, ["data", "levels", "preserve_nulls"])?;
    let mut flat = Vec::new();
    add(&mut flat, &values::deep_copy(&list)?, levels.int_or(i64::MAX)?, nulls.is_true())?;
    Ok(values::list(flat))
}

/// A list as it is, and anything else as a list of one.
pub fn sequence(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value] = bind(args, ["value"])?;
    Ok(if is_list(&value) || values::is_map(&value) { value } else { values::list([value]) })
}

pub fn count_true(args: &[Value]) -> Result<usize> {
    Ok(bind(args, ["value"])?[0].items()?.iter().filter(|item| item.is_true()).count())
}

pub fn average(_: &mut State, args: &[Value]) -> Result<Value> {
    let numbers =
        bind(args, ["value"])?[0].items()?.into_iter().map(f64::try_from).collect::<Result<Vec<_>>>()?;
    if numbers.is_empty() {
        return Err(refuse("an empty list has no average"));
    }
    Ok((numbers.iter().sum::<f64>() / numbers.len() as f64).into())
}

pub fn traverse(_: &mut State, args: &[Value]) -> Result<Value> {
    let [data, key, default, delimiter] = bind(args, ["data", "key", "default", "delimiter"])?;
    Ok(lookup::traverse(&data, &key, &delimiter)?.unwrap_or(default.or(())))
}

/// `set_dict_key_value` and its kin. `method` is called on the value at the path; none replaces it.
pub fn change_at_path(state: &mut State, args: &[Value], method: Option<&str>) -> Result<Value> {
    let [root, keys, value, delimiter, _] =
        bind(args, ["in_dict", "keys", "value", "delimiter", "ordered_dict"])?;
    let mut keys: Vec<Value> = keys.text()?.split(delimiter.text_or(":")?).map(Value::from).collect();
    let last = keys.pop().unwrap_or_default();
    let mut map = root.clone();
    for key in keys {
        map = map.call_method(state, "setdefault", &[key, values::dict([])])?;
    }
    match method {
        None => values::insert(&map, last, value)?,
        Some(method) => {
            let empty = if method == "update" { values::dict([]) } else { values::list::<Value>([]) };
            map.call_method(state, "setdefault", &[last, empty])?.call_method(state, method, &[value])?;
        }
    }
    Ok(root)
}

pub fn to_entries(_: &mut State, args: &[Value]) -> Result<Value> {
    let [data] = bind(args, ["data"])?;
    let pairs = if is_list(&data) {
        (0..).map(Value::from).zip(data.items()?).collect()
    } else {
        values::pairs(&data)?
    };
    Ok(values::list(
        pairs.into_iter().map(|(key, value)| values::dict([("key".into(), key), ("value".into(), value)])),
    ))
}

pub fn from_entries(_: &mut State, args: &[Value]) -> Result<Value> {
    let (map, field) = (values::dict([]), |entry: &Value, name: &str| values::get(entry, &name.into()));
    for entry in bind(args, ["entries"])?[0].items()? {
        let key = field(&entry, "key")
            .or_else(|| field(&entry, "name"))
            .ok_or_else(|| refuse("an entry has no key"))?;
        values::insert(&map, key, field(&entry, "value").into())?;
    }
    Ok(map)
}

/// Jinja's `cycler`: `next()` gives its items in turn, for ever.
#[derive(Debug)]
struct Cycler(Vec<Value>, AtomicUsize);

pub fn cycler(items: Rest<Value>) -> Result<Value> {
    match items.is_empty() {
        true => Err(refuse("a cycler needs at least one item")),
        false => Ok(Value::from_object(Cycler(
            items.0.iter().map(values::deep_copy).collect::<Result<_>>()?,
            0.into(),
        ))),
    }
}

impl Object for Cycler {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        (key.as_str() == Some("current"))
            .then(|| self.0[self.1.load(Ordering::Relaxed) % self.0.len()].clone())
    }

    fn call_method(self: &Arc<Self>, _: &mut State<'_, '_>, method: &str, _: &[Value]) -> Result<Value> {
        match method {
            "next" => Ok(self.0[self.1.fetch_add(1, Ordering::Relaxed) % self.0.len()].clone()),
            "reset" => {
                self.1.store(0, Ordering::Relaxed);
                Ok(().into())
            }
            _ => Err(minijinja::ErrorKind::UnknownMethod.into()),
        }
    }
}
