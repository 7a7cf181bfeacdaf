//! The filters that [`super::rewrite`] puts into templates.

use std::sync::Arc;

use minijinja::{
    Environment, State, Value,
    formatting::{FormatStyle, format},
    value::{Kwargs, Object, ObjectRepr, ValueKind},
};

use super::{
    args::{Argument, Result, refuse, split},
    limits, values,
};
use crate::files::{clean, folder_of};

/// The variables that say where a template is, in the order of [`location`].
pub const LOCATION: [&str; 4] = ["tplfile", "tpldir", "tpldot", "tplroot"];

pub fn location(path: &str) -> [Value; 4] {
    let folder = folder_of(path);
    let root = folder.split('/').next().unwrap_or_default();
    [path, if folder.is_empty() { "." } else { folder }, &folder.replace('/', "."), root].map(Value::from)
}

/// The path that one template means when it names another. One that leaves the tree fails to load.
pub fn join(name: &str, parent: &str) -> String {
    let is_relative = name.starts_with("./") || name.starts_with("../");
    let path = if is_relative { format!("./{}/{name}", folder_of(parent)) } else { name.to_owned() };
    clean(&path).unwrap_or_else(|_| path.trim_start_matches("./").to_owned())
}

pub fn register(environment: &mut Environment) {
    environment.add_filter("_own", values::own);
    environment.add_filter("_literal", literal);
    environment.add_filter("_percent", percent);
    environment.add_filter("_resolve", |state: &State, name: &str| join(name, state.name()));
    environment.add_filter("_locate", |path: &str| values::tuple(location(path)));
    environment.add_filter("_variadic", |inner: Value, extra: Vec<String>| {
        Value::from_object(Variadic { inner, extra })
    });
}

fn literal(value: Value) -> Result<Value> {
    let made = match values::is_map(&value) {
        true => {
            let entries =
                values::pairs(&value)?.into_iter().map(|(key, inner)| Ok((key, values::own(inner)?)));
            values::dict(entries.collect::<Result<Vec<_>>>()?)
        }
        false => values::list(value.try_iter()?.map(values::own).collect::<Result<Vec<_>>>()?),
    };
    values::admit(&Value::UNDEFINED, made)
}

fn percent(state: &mut State, left: Value, right: Value) -> Result<Value> {
    let operands = if right.is_tuple() { right.items()? } else { vec![right.clone()] };
    for operand in operands.iter().chain([&left]).filter(|operand| operand.is_undefined()) {
        state.format(operand.clone())?;
    }
    if let Some(template) = left.as_str() {
        return printf(template, operands);
    }
    let [left, right] = [left, right]
        .map(|side| if side.kind() == ValueKind::Bool { i64::from(side.is_true()).into() } else { side });
    if !right.is_true() {
        return Err(refuse("division by zero"));
    }
    // The remainder has the divisor's sign.
    if let (true, Some(left), Some(right)) =
        (left.is_integer() && right.is_integer(), left.as_i64(), right.as_i64())
    {
        let (left, right) = (i128::from(left), i128::from(right));
        return Ok((((left % right + right) % right) as i64).into());
    }
    let (left, right) = (f64::try_from(left)?, f64::try_from(right)?);
    Ok((left - right * (left / right).floor()).into())
}

/// Python's `%` also has `%r`, and lets `%d` take a float.
fn printf(template: &str, mut operands: Vec<Value>) -> Result<Value> {
    limits::format(template, '%', &operands)?;
    let (mut plain, mut rest, mut remaining) = (String::new(), template, operands.iter_mut());
    while let Some((text, spec)) = rest.split_once('%') {
        let (options, after) =
            spec.split_at(spec.find(|found| !"#0123456789-+ .".contains(found)).unwrap_or(spec.len()));
        let mut after = after.chars();
        let mut conversion = after.next();
        match (conversion, conversion.filter(|found| !"%(".contains(*found)).and_then(|_| remaining.next())) {
            (Some('r'), Some(operand)) => (*operand, conversion) = (format!("{operand:?}").into(), Some('s')),
            (Some('d' | 'i'), Some(operand)) if operand.is_number() && !operand.is_integer() => {
                *operand = (f64::try_from(operand.clone())? as i64).into();
            }
            _ => {}
        }
        plain.extend([text, "%", options]);
        plain.extend(conversion);
        rest = after.as_str();
    }
    format(FormatStyle::Printf, &(plain + rest), &operands).map(Value::from)
}

/// A macro that takes its surplus arguments as `varargs` or `kwargs`.
#[derive(Debug)]
struct Variadic {
    inner: Value,
    extra: Vec<String>,
}

impl Object for Variadic {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, state: &mut State<'_, '_>, args: &[Value]) -> Result<Value> {
        let parameters = self.inner.get_attr("arguments")?.items()?;
        let declared = &parameters[..parameters.len().saturating_sub(self.extra.len())];
        let takes = |name: &str| self.extra.iter().any(|extra| extra == name);
        let (positional, named) = split(args);
        let (positional, surplus) = positional.split_at(positional.len().min(declared.len()));
        let (mut named, unknown): (Vec<_>, Vec<_>) = named.into_iter().partition(|(name, _)| {
            !takes("kwargs") || declared.contains(name) || name.as_str() == Some("caller")
        });
        if takes("varargs") {
            named.push(("varargs".into(), values::tuple(surplus)));
        } else if !surplus.is_empty() {
            return Err(minijinja::ErrorKind::TooManyArguments.into());
        }
        if takes("kwargs") {
            named.push(("kwargs".into(), values::dict(unknown)));
        }
        let named: Kwargs = named.into_iter().map(|(name, value)| (name.to_string(), value)).collect();
        self.inner.call(state, &[positional, &[named.into()]].concat())
    }
}
