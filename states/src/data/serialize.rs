//! The files of `file.serialize`.

use serde_json::{Map, Value};

use super::{Dialect, Item, Json, Shape, YamlStyle, read, to_yaml};

/// `serializer_opts`.
type Options<'a> = &'a [Map<String, Value>];

/// The text of a file that holds a value.
pub fn serialize(format: &str, options: Options, mut item: Item) -> Result<String, String> {
    let format = format.to_lowercase();
    let (mut sorts, mut indent, mut start, mut style) = (true, Some(2), "", YamlStyle::File);
    for (name, value) in options.iter().flatten() {
        match (&*format, &**name, value) {
            ("json" | "yaml", "sort_keys", Value::Bool(flag)) => sorts = *flag,
            ("json", "indent", Value::Null) => indent = None,
            ("json", "indent", width) if let Some(width @ ..=16) = width.as_u64() => {
                indent = Some(width as usize)
            }
            ("yaml", "indent", width) if *width == 2 => {}
            ("yaml", "explicit_start", Value::Bool(flag)) => start = if *flag { "---\n" } else { "" },
            ("yaml", "default_flow_style", Value::Bool(flag)) => {
                style = if *flag { YamlStyle::Flow } else { style }
            }
            _ => {
                return Err(format!(
                    "cannot use `{name}` in serializer_opts: JSON takes indent and sort_keys, and YAML \
                     default_flow_style, explicit_start and sort_keys"
                ));
            }
        }
    }
    if sorts && format != "toml" {
        item.sort();
    }
    match &*format {
        "json" => Ok(Json { indent, ..Json::default() }.write(&item) + "\n"),
        "yaml" => Ok(format!("{start}{}\n", to_yaml(&item, style))),
        "toml" => toml::to_string(&item.to_json()).map_err(|error| {
            format!("cannot write this as TOML, which needs a map and has no null: {error}")
        }),
        _ => Err(format!("there is no serializer `{format}`: use json, yaml or toml")),
    }
}

/// The file `old` with the data of `new` merged in, or `None` if it holds all that already. The error
/// quotes neither.
pub fn merge_serialized(
    format: &str,
    options: Options,
    old: &[u8],
    new: &[u8],
) -> Result<Option<Vec<u8>>, String> {
    let (found, wanted) = (parse(format, old)?, parse(format, new)?);
    if found.is_null() {
        return Ok(Some(new.into()));
    }
    if found.map().is_none() || wanted.map().is_none() {
        return Err("merge_if_exists needs a map, in the file and in the dataset".into());
    }
    let mut merged = found.clone();
    merge(&mut merged, wanted);
    if merged.to_json() == found.to_json() {
        return Ok(None);
    }
    serialize(format, options, merged).map(|text| Some(text.into_bytes()))
}

fn parse(format: &str, bytes: &[u8]) -> Result<Item, String> {
    let unreadable = |why: &str| format!("it is not {format} ({why}): mend it, or remove it");
    let text = str::from_utf8(bytes).map_err(|_| unreadable("not UTF-8"))?;
    match &*format.to_lowercase() {
        "json" if !text.trim().is_empty() => {
            parse_json(text).map_err(|error| unreadable(&format!("line {}", error.line())))
        }
        "toml" => {
            let value = toml::from_str::<Value>(text).map_err(|_| unreadable("bad syntax"))?;
            // A date has no other way through JSON, and would be written back as a table.
            match value.to_string().contains("$__toml_private") {
                true => Err("it holds a date, which a merge would not keep: use file.replace".into()),
                false => Ok(Item::from(&value)),
            }
        }
        _ => {
            let item = read(text, Dialect::Foreign).and_then(|stream| stream.single());
            item.map_err(|fault| unreadable(&format!("line {}", fault.line)))
        }
    }
}

/// serde_json rounds a whole number of over 64 bits. A second reading, with those in quotes, has their digits.
fn parse_json(text: &str) -> serde_json::Result<Item> {
    let mut item = Item::from(&serde_json::from_str::<Value>(text)?);
    let (mut quoted, mut is_in_string, mut is_escaped) = (String::new(), false, false);
    let ends_word = |found: char| !found.is_ascii_alphanumeric() && !"+-.".contains(found);
    for piece in text.split_inclusive(ends_word) {
        let (word, end) = piece.split_at(piece.trim_end_matches(ends_word).len());
        let is_whole = !word.is_empty() && word.trim_start_matches('-').bytes().all(|it| it.is_ascii_digit());
        let is_long =
            !is_in_string && is_whole && word.parse::<i64>().is_err() && word.parse::<u64>().is_err();
        quoted.extend(if is_long { ["\"", word, "\"", end] } else { ["", word, "", end] });
        let is_literal = is_escaped && word.is_empty();
        is_in_string ^= end == "\"" && !is_literal;
        is_escaped = end == "\\" && !is_literal;
    }
    keep_digits(&mut item, &serde_json::from_str(&quoted)?);
    Ok(item)
}

fn keep_digits(item: &mut Item, quoted: &Value) {
    match (&mut item.shape, quoted) {
        (shape @ Shape::Scalar(Value::Number(_)), Value::String(digits)) => {
            *shape = Shape::Verbatim(digits.clone())
        }
        (Shape::List(items), Value::Array(all)) => {
            items.iter_mut().zip(all).for_each(|(item, it)| keep_digits(item, it))
        }
        (Shape::Map(entries), Value::Object(all)) => {
            entries.iter_mut().zip(all.values()).for_each(|((_, item), it)| keep_digits(item, it));
        }
        _ => {}
    }
}

fn merge(base: &mut Item, update: Item) {
    match (&mut base.shape, update.shape) {
        (Shape::Map(entries), Shape::Map(more)) => {
            for (key, value) in more {
                match entries.iter_mut().find(|(found, _)| found.key() == key.key()) {
                    Some((_, old)) => merge(old, value),
                    None => entries.push((key, value)),
                }
            }
        }
        (shape, new) => *shape = new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(format: &str, old: &str) -> String {
        let new = br#"{"z": 1}"#;
        let text = merge_serialized(format, &[], old.as_bytes(), new).unwrap().unwrap();
        assert_eq!(merge_serialized(format, &[], &text, new), Ok(None));
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn a_merge_keeps_the_dates_and_long_numbers_of_yaml() {
        let old = "2020-02-03: x\nat: 2024-05-06 07:08:09.10\nday: 2024-05-06\nlimit: .inf\n\
            long:\n- -123456789012345678901234567890\ntext: '2024-05-06'\n";
        assert_eq!(merged("yaml", old), format!("{old}z: 1\n"));
    }

    #[test]
    fn a_merge_keeps_the_long_numbers_of_json() {
        let old =
            r#"{"a":"\"\\","b":[-123456789012345678901234567890,1.5,7],"c":"\n\" 98765432109876543210 é"}"#;
        let wanted = r#"{"a":"\"\\","b":[-123456789012345678901234567890,1.5,7],"c":"\n\"98765432109876543210é","z":1}"#;
        assert_eq!(merged("json", old).replace([' ', '\n'], ""), wanted);
    }
}
