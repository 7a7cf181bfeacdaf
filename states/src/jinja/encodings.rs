//! Filters that write values as text, read them back, quote and hash.

use aws_lc_rs::digest as sha;
use base64::{Engine, prelude::BASE64_STANDARD};
use md5::{Digest, Md5};
use minijinja::{State, Value};

use super::{
    args::{Argument, Result, bind, located, refuse, width},
    limits,
    scope::Scope,
    values,
};
use crate::{
    data::{self, Dialect, Item, Json, Shape, YamlStyle},
    error::Place,
};

pub fn json_text(value: &Value, sort: bool, indent: &Value, for_html: bool) -> Result<String> {
    let mut item = values::to_item(value)?;
    if sort {
        item.sort();
    }
    let indent = indent.is_given().then(|| width(indent, 0)).transpose()?;
    if let Some(indent) = indent {
        let (height, size) = data::measure(&item);
        // Few values lie at the deepest level.
        limits::text(size, indent * height.div_ceil(2))?;
    }
    Ok(Json { indent, for_html }.write(&item))
}

pub fn json(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value, sort, indent] = bind(args, ["value", "sort_keys", "indent"])?;
    Ok(json_text(&value, sort.flag_or(true), &indent, false)?.into())
}

pub fn tojson(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value, indent, sort] = bind(args, ["value", "indent", "sort_keys"])?;
    Ok(json_text(&value, sort.is_true(), &indent, true)?.into())
}

pub fn yaml_text(value: &Value, flow: bool) -> Result<String> {
    Ok(data::to_yaml(&values::to_yaml_item(value)?, if flow { YamlStyle::Flow } else { YamlStyle::Block }))
}

pub fn yaml(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value, flow] = bind(args, ["value", "flow_style"])?;
    Ok(yaml_text(&value, flow.flag_or(true))?.into())
}

/// `import_yaml` gives the file's path as a second argument.
pub fn load_yaml(state: &mut State, args: &[Value]) -> Result<Value> {
    let ([text, file], scope) = (bind(args, ["value", "file"])?, Scope::of(state)?);
    let item = data::read(&text.to_string(), Dialect::Salt).and_then(|stream| {
        scope.secrets.add(&stream.secrets);
        stream.single()
    });
    item.map(|item| values::from_item(&item))
        .map_err(|fault| unreadable(&file, fault.line, fault.describe(scope.discreet)))
}

pub fn load_json(_: &mut State, args: &[Value]) -> Result<Value> {
    let [text, file] = bind(args, ["value", "file"])?;
    let text = text.to_string();
    limits::gather(text.matches([',', '[', '{']).map(drop))?;
    match serde_json::from_str::<serde_json::Value>(&text) {
        Ok(value) => Ok(values::from_item(&Item::from(&value))),
        Err(error) => Err(unreadable(&file, error.line(), format!("bad JSON: {error}"))),
    }
}

fn unreadable(file: &Value, line: usize, message: String) -> minijinja::Error {
    match file.as_str() {
        Some(file) => located(Place { file: file.into(), line: line as u32 }.error(message)),
        None => refuse(format!("{message} (line {line} of the text being loaded)")),
    }
}

fn only_text(args: &[Value]) -> Result<String> {
    Ok(bind(args, ["value"])?[0].to_string())
}

pub fn yaml_encode(_: &mut State, args: &[Value]) -> Result<Value> {
    match values::to_item(&bind(args, ["value"])?[0])? {
        item @ Item { shape: Shape::Scalar(_), .. } => Ok(Json::default().write(&item).into()),
        _ => Err(refuse("yaml_encode takes a scalar: use `| yaml` for a list or a map")),
    }
}

pub fn yaml_dquote(_: &mut State, args: &[Value]) -> Result<Value> {
    Ok(data::double_quoted(&only_text(args)?).into())
}

pub fn yaml_squote(_: &mut State, args: &[Value]) -> Result<Value> {
    let text = only_text(args)?;
    Ok(if text.contains('\n') {
        data::double_quoted(&text)
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
    .into())
}

/// One word for a shell.
pub fn quote(_: &mut State, args: &[Value]) -> Result<Value> {
    let text = only_text(args)?;
    let is_plain = !text.is_empty()
        && text.chars().all(|found| found.is_ascii_alphanumeric() || "_@%+=:,./-".contains(found));
    Ok(if is_plain { text } else { format!("'{}'", shell_escape(&text)) }.into())
}

fn shell_escape(text: &str) -> String {
    text.replace('\'', r#"'"'"'"#)
}

/// One word for a unit file. `$` expands in `ExecStart=` but not in `Environment=`.
pub fn systemd_quote(_: &mut State, args: &[Value]) -> Result<Value> {
    let [text, dollars] = bind(args, ["value", "dollars"])?;
    let text = text.to_string();
    if text.contains('\0') {
        return Err(refuse("a unit file cannot hold a NUL character"));
    }
    let is_plain = !text.is_empty()
        && text.chars().all(|found| found.is_ascii_alphanumeric() || "_@+=:,./-[]".contains(found));
    Ok(if is_plain { text } else { format!("\"{}\"", systemd_escape(&text, dollars.flag_or(true))) }.into())
}

fn systemd_escape(text: &str, dollars: bool) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '"' | '\\' => escaped.extend(['\\', character]),
            '%' => escaped += "%%",
            '$' if dollars => escaped += "$$",
            '\n' => escaped += "\\n",
            _ if character.is_ascii_control() => escaped += &format!("\\x{:02x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// How a secret of one line looks inside each kind of quotes. Longer ones are masked line by line.
pub fn spellings(secret: &str) -> Vec<String> {
    let secret = secret.trim();
    if secret.contains('\n')
        || secret.chars().all(|found| found.is_ascii_alphanumeric() || "+/=-_.".contains(found))
    {
        return Vec::new();
    }
    let json = Json { for_html: true, ..Json::default() }.write(&Shape::Scalar(secret.into()).into());
    vec![
        secret.replace('\'', "''"),
        shell_escape(secret),
        systemd_escape(secret, true),
        systemd_escape(secret, false),
        json[1..json.len() - 1].to_owned(),
    ]
}

/// Applies an encoding that can be undone, and so keeps a secret secret.
fn recode(state: &State, args: &[Value], code: impl Fn(&str) -> Result<String>) -> Result<Value> {
    let text = only_text(args)?;
    let coded = code(&text)?;
    if coded != text {
        Scope::of(state)?.secrets.derive(&text, &coded);
    }
    Ok(coded.into())
}

pub fn base64_encode(state: &mut State, args: &[Value]) -> Result<Value> {
    recode(state, args, |text| Ok(BASE64_STANDARD.encode(text)))
}

/// Base64 in lines of 76 characters.
pub fn base64_lines(state: &mut State, args: &[Value]) -> Result<Value> {
    recode(state, args, |text| {
        Ok(text.as_bytes().chunks(57).map(|line| BASE64_STANDARD.encode(line) + "\n").collect())
    })
}

pub fn base64_decode(state: &mut State, args: &[Value]) -> Result<Value> {
    recode(state, args, |text| {
        let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
        bytes
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .ok_or_else(|| refuse("this is not text in base64"))
    })
}

pub fn urlencode(state: &mut State, args: &[Value]) -> Result<Value> {
    let escape = |text: &str, safe: &str| -> String {
        let byte = |byte: u8| match char::from(byte) {
            found if found.is_ascii_alphanumeric() || safe.contains(found) => found.to_string(),
            _ => format!("%{byte:02X}"),
        };
        text.bytes().map(byte).collect()
    };
    recode(state, args, |text| match args.first().map(values::pairs) {
        Some(Ok(pairs)) => {
            let part = |value: &Value| escape(&value.to_string(), "_.-~ ").replace(' ', "+");
            Ok(pairs
                .iter()
                .map(|(key, value)| format!("{}={}", part(key), part(value)))
                .collect::<Vec<_>>()
                .join("&"))
        }
        _ => Ok(escape(text, "_.-~/")),
    })
}

pub fn digest(algorithm: &str, args: &[Value]) -> Result<Value> {
    let text = only_text(args)?;
    let algorithm = match algorithm {
        "md5" => return Ok(hex::encode(Md5::digest(text)).into()),
        "sha1" => &sha::SHA1_FOR_LEGACY_USE_ONLY,
        "sha256" => &sha::SHA256,
        "sha512" => &sha::SHA512,
        _ => return Err(refuse("the digests are md5, sha1, sha256 and sha512")),
    };
    Ok(hex::encode(sha::digest(algorithm, text.as_bytes())).into())
}

/// A version 5 UUID in the namespace that Salt uses.
pub fn uuid(_: &mut State, args: &[Value]) -> Result<Value> {
    const NAMESPACE: u128 = 0x91633ebf_1c86_5e33_935a_28061f4b480e;
    let named = [&NAMESPACE.to_be_bytes()[..], only_text(args)?.as_bytes()].concat();
    let mut bytes = sha::digest(&sha::SHA1_FOR_LEGACY_USE_ONLY, &named).as_ref()[..16].to_vec();
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x50, bytes[8] & 0x3f | 0x80);
    Ok([0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-").into())
}
