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
            let value = serde_json::from_str::<Value>(text)
                .map_err(|error| unreadable(&format!("line {}", error.line())));
            value.map(|value| Item::from(&value))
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
            let item = read(text, Dialect::Manifest).and_then(|stream| stream.single());
            item.map_err(|fault| unreadable(&format!("line {}", fault.line)))
        }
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
