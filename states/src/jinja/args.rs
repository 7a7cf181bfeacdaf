//! Python's way of calling: any argument by position or by name.

use minijinja::{Error, ErrorKind, State, Value};

use crate::error::hint;

pub type Result<T> = std::result::Result<T, Error>;

/// A filter or a function. A filter's first argument is the value before the bar.
pub type Callable = fn(&mut State, &[Value]) -> Result<Value>;

/// An error whose message may quote a template's values.
pub fn fail(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// An error that quotes no value, and so is shown as it is even for a pillar file.
pub fn refuse(message: impl Into<String>) -> Error {
    located(crate::Error::new(message))
}

pub fn located(error: crate::Error) -> Error {
    Error::from(ErrorKind::InvalidOperation).with_source(error)
}

/// Parts the positional arguments from the named ones.
pub fn split(args: &[Value]) -> (&[Value], Vec<(Value, Value)>) {
    match args.split_last() {
        Some((last, positional)) if last.is_kwargs() => {
            (positional, super::values::pairs(last).unwrap_or_default())
        }
        _ => (args, Vec::new()),
    }
}

/// The arguments in the order of `names`. One that was not given is undefined.
pub fn bind<const N: usize>(args: &[Value], names: [&str; N]) -> Result<[Value; N]> {
    let (positional, named) = split(args);
    if positional.len() > N {
        return Err(refuse(format!("too many arguments: expected at most ({})", names.join(", "))));
    }
    let mut bound = std::array::from_fn(|index| positional.get(index).cloned().unwrap_or_default());
    for (name, value) in named {
        let name = name.to_string();
        match names.iter().position(|known| *known == name) {
            Some(index) => bound[index] = value,
            None => return Err(fail(format!("there is no argument `{name}`{}", hint(&name, names)))),
        }
    }
    Ok(bound)
}

pub trait Argument {
    fn is_given(&self) -> bool;
    /// The value, unless it is undefined or null.
    fn or(&self, default: impl Into<Value>) -> Value;
    fn text(&self) -> Result<&str>;
    fn text_or<'a>(&'a self, default: &'a str) -> Result<&'a str>;
    fn int_or(&self, default: i64) -> Result<i64>;
    fn flag_or(&self, default: bool) -> bool;
    fn items(&self) -> Result<Vec<Value>>;
}

impl Argument for Value {
    fn is_given(&self) -> bool {
        !self.is_undefined() && !self.is_none()
    }

    fn or(&self, default: impl Into<Value>) -> Value {
        if self.is_given() { self.clone() } else { default.into() }
    }

    fn text(&self) -> Result<&str> {
        self.as_str().ok_or_else(|| refuse(format!("expected a string, not {}", self.kind())))
    }

    fn text_or<'a>(&'a self, default: &'a str) -> Result<&'a str> {
        if self.is_given() { self.text() } else { Ok(default) }
    }

    fn int_or(&self, default: i64) -> Result<i64> {
        self.or(default)
            .as_i64()
            .ok_or_else(|| refuse(format!("expected a whole number, not {}", self.kind())))
    }

    fn flag_or(&self, default: bool) -> bool {
        if self.is_undefined() { default } else { self.is_true() }
    }

    fn items(&self) -> Result<Vec<Value>> {
        match self.try_iter() {
            Ok(items) if self.is_given() => super::limits::gather(items),
            _ => Err(refuse(format!("expected a list, not {}", self.kind()))),
        }
    }
}

/// A width or a count that sets the size of a result.
pub fn width(value: &Value, default: i64) -> Result<usize> {
    const MAX: i64 = 10_000;
    match value.int_or(default)? {
        width if width > MAX => Err(refuse(format!("a width is at most {MAX}"))),
        width => Ok(width.max(0) as usize),
    }
}
