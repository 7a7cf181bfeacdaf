//! Lists and maps that change in place and are shared by reference, as Python's are.

use std::sync::{
    Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
    atomic::{AtomicUsize, Ordering},
};

use indexmap::IndexMap;
use minijinja::{
    Output, State, Value,
    value::{Enumerator, Object, ObjectRepr, Tuple, ValueKind},
};
use serde_json::Value as Json;

use super::{
    args::{Result, refuse},
    cache::Table,
    limits::{self, Weight},
};
use crate::data::{self, BYTES_PER_ITEM, Item, MAX_DEPTH, MAX_ITEMS, Shape, TypedKeys};

#[derive(Debug)]
pub struct Shared<T>(RwLock<T>, Account);

#[derive(Debug)]
struct Account {
    weight: Weight,
    /// The deepest that it has been inside other values, so that nothing put into it lies too deep.
    depth: AtomicUsize,
}

impl Account {
    fn new<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        Self { weight: Weight::of(values), depth: AtomicUsize::new(0) }
    }

    fn of(value: &Value) -> Option<&Self> {
        let of_dict = || value.downcast_object_ref::<Dict>().map(|dict| &dict.entries.1);
        value.downcast_object_ref::<List>().map(|list| &list.1).or_else(of_dict)
    }
}

impl<T> Shared<T> {
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

pub type List = Shared<Vec<Value>>;

#[derive(Debug)]
pub struct Dict {
    pub entries: Shared<IndexMap<Value, Value>>,
    /// It came from pillar or an SLS, where Salt keeps ordered maps: `| yaml` sorts only the others.
    ordered: bool,
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.read().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.read().clone())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.read().len())
    }
}

impl Dict {
    /// Some pillar comes as JSON, whose keys are text, so a number and its digits find each other.
    pub fn position(&self, key: &Value) -> Option<usize> {
        let entries = self.entries.read();
        let other = || match key.as_str() {
            _ if !self.ordered => None,
            Some(digits) => digits.parse::<i64>().ok().map(Value::from),
            None => key.is_integer().then(|| Value::from(key.to_string())),
        };
        entries.get_index_of(key).or_else(|| entries.get_index_of(&other()?))
    }

    pub fn get(&self, key: &Value) -> Option<Value> {
        self.position(key).map(|index| self.entries.read()[index].clone())
    }
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.entries.read().keys().cloned().collect())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.entries.read().len())
    }
}

pub fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    let items: Vec<Value> = items.into_iter().map(Into::into).collect();
    let account = Account::new(&items);
    Value::from_object(Shared(RwLock::new(items), account))
}

pub fn tuple<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    Tuple::new(items.into_iter().map(Into::into).collect()).into()
}

pub fn dict(entries: impl IntoIterator<Item = (Value, Value)>) -> Value {
    dict_with(entries, false)
}

fn dict_with(entries: impl IntoIterator<Item = (Value, Value)>, ordered: bool) -> Value {
    let entries: IndexMap<_, _> = entries.into_iter().collect();
    let account = Account::new(entries.keys().chain(entries.values()));
    Value::from_object(Dict { entries: Shared(RwLock::new(entries), account), ordered })
}

pub fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

pub fn is_map(value: &Value) -> bool {
    value.kind() == ValueKind::Map
}

pub fn pairs(value: &Value) -> Result<Vec<(Value, Value)>> {
    let entries = value.as_object().filter(|_| is_map(value)).and_then(|map| map.try_iter_pairs());
    entries.map(Iterator::collect).ok_or_else(|| refuse(format!("expected a map, not {}", value.kind())))
}

pub fn get(map: &Value, key: &Value) -> Option<Value> {
    map.as_object()?.get_value(key)
}

/// minijinja's own lists, from slices, sums and filters, become ones that can change.
pub fn own(value: Value) -> Result<Value> {
    if value.as_object().is_none()
        || Account::of(&value).is_some()
        || value.downcast_object_ref::<Table>().is_some()
    {
        limits::hold(value)
    } else if is_list(&value) && !value.is_tuple() {
        limits::hold(list(limits::gather(value.try_iter()?)?))
    } else {
        // Tuples and namespaces are made out of our sight.
        Budget::default().walk(&value, 0, &|_| Ok(())).map(|()| value)
    }
}

/// Sets a key of a map.
pub fn insert(map: &Value, key: Value, value: Value) -> Result<()> {
    let dict = map
        .downcast_object_ref::<Dict>()
        .ok_or_else(|| refuse(format!("cannot set a key of {}", map.kind())))?;
    if key.as_object().is_some() && !key.is_tuple() {
        return Err(refuse("a list or a map cannot be a key"));
    }
    let (key, value) = (admit(map, key)?, admit(map, value)?);
    match dict.position(&key) {
        Some(index) => dict.entries.write()[index] = value,
        None => drop(dict.entries.write().insert(key, value)),
    }
    Ok(())
}

/// Readies a value to go into a container. Printing one that held itself would never end.
pub fn admit(container: &Value, value: Value) -> Result<Value> {
    let account = Account::of(container);
    let depth = account.map_or(0, |account| account.depth.load(Ordering::Relaxed) + 1);
    Budget::default().walk(&value, depth, &|inner| match minijinja::tests::is_sameas(inner, container) {
        true if inner.as_object().is_some() => Err(refuse("a list or a map cannot be put inside itself")),
        _ => Ok(()),
    })?;
    account.inspect(|account| account.weight.add(&value));
    own(value)
}

/// Prints a value, unless there is something undefined inside it.
pub fn print(out: &mut Output, state: &mut State, value: &Value) -> Result<()> {
    let has_lines = std::cell::Cell::new(false);
    if value.as_object().is_some() {
        Budget::default().walk(value, 0, &|inner| {
            has_lines.set(has_lines.get() || lines_of(inner).is_some());
            if inner.is_undefined() { Err(undefined()) } else { Ok(()) }
        })?;
    }
    if has_lines.get() {
        return minijinja::escape_formatter(out, state, &keeping_lines(value).into());
    }
    minijinja::escape_formatter(out, state, value)
}

fn lines_of(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| text.contains(['\n', '\r', '\t']))
}

/// Python's form, but as in Salt a map's text is in double quotes where YAML would misread its escapes.
fn keeping_lines(value: &Value) -> String {
    if let Some(dict) = value.downcast_object_ref::<Dict>() {
        let entry = |(key, inner): (&Value, &Value)| {
            format!(
                "{key:?}: {}",
                lines_of(inner).map_or_else(|| keeping_lines(inner), crate::data::double_quoted)
            )
        };
        return format!("{{{}}}", dict.entries.read().iter().map(entry).collect::<Vec<_>>().join(", "));
    }
    match value.try_iter() {
        Ok(items) if is_list(value) && !value.is_tuple() => {
            format!("[{}]", items.map(|item| keeping_lines(&item)).collect::<Vec<_>>().join(", "))
        }
        _ => format!("{value:?}"),
    }
}

fn undefined() -> minijinja::Error {
    refuse("a value inside this list or map is undefined: define it, or give it a `| default(...)`")
}

/// Bounds a walk over a value, whose parts may be shared many times over.
#[derive(Default)]
struct Budget {
    spent: usize,
}

impl Budget {
    fn spend(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.spent += 1 + limits::length(value) / BYTES_PER_ITEM;
        if depth > MAX_DEPTH || self.spent > MAX_ITEMS {
            return Err(refuse(format!(
                "a value is nested more than {MAX_DEPTH} deep or has over {MAX_ITEMS} items"
            )));
        }
        Ok(())
    }

    fn walk(&mut self, value: &Value, depth: usize, check: &dyn Fn(&Value) -> Result<()>) -> Result<()> {
        self.spend(value, depth)?;
        check(value)?;
        if value.as_object().is_none() {
            return Ok(());
        }
        Account::of(value).inspect(|account| _ = account.depth.fetch_max(depth, Ordering::Relaxed));
        if let Some(dict) = value.downcast_object_ref::<Dict>() {
            dict.entries.read().values().try_for_each(|inner| self.walk(inner, depth + 1, check))
        } else if is_list(value) {
            value.try_iter()?.try_for_each(|inner| self.walk(&inner, depth + 1, check))
        } else {
            let entries = pairs(value).unwrap_or_default();
            entries.iter().try_for_each(|(_, inner)| self.walk(inner, depth + 1, check))
        }
    }

    fn copy(&mut self, value: &Value, depth: usize) -> Result<Value> {
        self.spend(value, depth)?;
        if let Some(dict) = value.downcast_object_ref::<Dict>() {
            let entries =
                pairs(value)?.into_iter().map(|(key, inner)| Ok((key, self.copy(&inner, depth + 1)?)));
            Ok(dict_with(entries.collect::<Result<Vec<_>>>()?, dict.ordered))
        } else if is_list(value) && !value.is_tuple() {
            Ok(list(value.try_iter()?.map(|inner| self.copy(&inner, depth + 1)).collect::<Result<Vec<_>>>()?))
        } else {
            Ok(value.clone())
        }
    }

    fn item(&mut self, value: &Value, depth: usize, sort: bool) -> Result<Item> {
        self.spend(value, depth)?;
        let shape = match value.kind() {
            ValueKind::Undefined => return Err(undefined()),
            ValueKind::None => Shape::Scalar(Json::Null),
            ValueKind::Bool => Shape::Scalar(value.is_true().into()),
            ValueKind::Number if value.is_integer() => {
                let number = serde_json::Number::from_i128(value.clone().try_into()?);
                Shape::Scalar(number.ok_or_else(|| refuse("a number needs more than 64 bits"))?.into())
            }
            ValueKind::Number => Shape::Scalar(f64::try_from(value.clone())?.into()),
            ValueKind::Seq | ValueKind::Iterable => Shape::List(
                value.try_iter()?.map(|inner| self.item(&inner, depth + 1, sort)).collect::<Result<_>>()?,
            ),
            ValueKind::Map => {
                let mut entries = Vec::new();
                for (key, inner) in pairs(value)? {
                    entries.push((self.item(&key, depth + 1, sort)?, self.item(&inner, depth + 1, sort)?));
                }
                if sort && !value.downcast_object_ref::<Dict>().is_some_and(|dict| dict.ordered) {
                    data::sort_keys(&mut entries);
                }
                Shape::Map(entries)
            }
            _ => Shape::Scalar(value.to_string().into()),
        };
        Ok(shape.into())
    }
}

pub fn deep_copy(value: &Value) -> Result<Value> {
    Budget::default().copy(value, 0)
}

pub fn shallow_copy(map: &Value) -> Result<Value> {
    Ok(dict_with(pairs(map)?, map.downcast_object_ref::<Dict>().is_some_and(|dict| dict.ordered)))
}

pub fn to_item(value: &Value) -> Result<Item> {
    Budget::default().item(value, 0, false)
}

/// As [`to_item`], with keys in the order in which Salt writes them as YAML.
pub fn to_yaml_item(value: &Value) -> Result<Item> {
    Budget::default().item(value, 0, true)
}

pub fn from_item(item: &Item) -> Value {
    match &item.shape {
        Shape::Scalar(value) => from_json(value),
        Shape::Verbatim(text) => text.as_str().into(),
        Shape::List(items) => list(items.iter().map(from_item)),
        Shape::Map(entries) => dict(entries.iter().map(|(key, value)| (from_item(key), from_item(value)))),
    }
}

pub fn from_json(value: &Json) -> Value {
    from_typed_json("", value, &TypedKeys::default())
}

/// `parent` is the key that the value stands under.
pub fn from_typed_json(parent: &str, value: &Json, keys: &TypedKeys) -> Value {
    match value {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(signed), _) => signed.into(),
            (_, Some(unsigned)) => unsigned.into(),
            _ => number.as_f64().into(),
        },
        Json::String(text) => text.into(),
        Json::Array(items) => list(items.iter().map(|item| from_typed_json(parent, item, keys))),
        Json::Object(map) => {
            let key = |key: &str| keys.get(parent, key).map_or_else(|| key.into(), from_json);
            dict_with(map.iter().map(|(name, value)| (key(name), from_typed_json(name, value, keys))), true)
        }
    }
}
