//! What an unquoted word means in YAML 1.1.

use serde_json::{Number, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `0644` is 644, so that an unquoted mode works, and `1:30` is 90.
    Salt,
    /// As kubectl reads a manifest: `0644` is octal, and `1:30` is text.
    Manifest,
    /// As `Manifest`, for another program's file that is to be written back.
    Foreign,
}

/// Whether another reader may take a word that is text here for a date or a number.
pub fn may_be_typed(word: &str) -> bool {
    let unsigned = word.strip_prefix(['-', '+']).unwrap_or(word);
    unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.')
        && word.chars().all(|found| found.is_ascii_alphanumeric() || " .:+-_".contains(found))
        && !word.starts_with("...")
}

pub fn resolve(word: &str, dialect: Dialect) -> Value {
    match word {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
        _ => number(word, dialect).map_or_else(|| word.into(), Value::Number),
    }
}

fn number(word: &str, dialect: Dialect) -> Option<Number> {
    let unsigned = word.strip_prefix(['-', '+']).unwrap_or(word);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        return None;
    }
    let sign: i8 = if word.starts_with('-') { -1 } else { 1 };
    let digits = unsigned.replace('_', "");
    if digits.contains('.') {
        return Number::from_f64(f64::from(sign) * float(&digits)?);
    }
    Number::from_i128(i128::from(sign) * i128::from(integer(&digits, dialect)?))
}

fn integer(digits: &str, dialect: Dialect) -> Option<u64> {
    let in_base =
        |digits: &str, base| u64::from_str_radix(digits, base).ok().filter(|_| !digits.starts_with('+'));
    match (digits.split_at_checked(2), dialect) {
        (Some(("0x", rest)), _) => in_base(rest, 16),
        (Some(("0b", rest)), _) => in_base(rest, 2),
        (Some(("0o", rest)), Dialect::Manifest | Dialect::Foreign) => in_base(rest, 8),
        (_, Dialect::Manifest | Dialect::Foreign) => {
            in_base(digits, if digits.starts_with('0') { 8 } else { 10 })
        }
        _ if digits.starts_with('0') => in_base(digits, 10).filter(|_| !digits.contains(['8', '9'])),
        _ => {
            let mut parts = digits.split(':');
            let first = in_base(parts.next()?, 10)?;
            parts.try_fold(first, |total, part| {
                let sixtieths = in_base(part, 10).filter(|value| *value < 60 && part.len() <= 2)?;
                total.checked_mul(60)?.checked_add(sixtieths)
            })
        }
    }
}

/// A float has a point, and its exponent has a sign.
fn float(digits: &str) -> Option<f64> {
    let signed = digits.split_once(['e', 'E']).is_none_or(|(_, exponent)| exponent.starts_with(['-', '+']));
    digits.parse().ok().filter(|_| signed)
}
