//! Python's methods of strings.

use minijinja::{
    ErrorKind, State, Value,
    formatting::{FormatStyle, format},
};

use super::{
    args::{Argument, Result, bind, refuse, width},
    limits::{self, gather},
    values::{list, tuple},
};

use crate::data::MAX_ITEMS;

pub fn call(state: &mut State, text: &str, method: &str, args: &[Value]) -> Result<Value> {
    let only = || bind(args, ["value"]).map(|[value]| value);
    let every = |test: fn(char) -> bool| Value::from(!text.is_empty() && text.chars().all(test));
    Ok(match method {
        "upper" => text.to_uppercase().into(),
        "lower" | "casefold" => text.to_lowercase().into(),
        "capitalize" => recase(text, |before| before.is_none()).into(),
        "swapcase" => {
            let swap = |it: char| {
                if it.is_uppercase() { it.to_lowercase().to_string() } else { it.to_uppercase().to_string() }
            };
            text.chars().map(swap).collect::<String>().into()
        }
        "isascii" => text.is_ascii().into(),
        "title" => recase(text, |before| !before.is_some_and(char::is_alphabetic)).into(),
        "strip" | "lstrip" | "rstrip" => {
            let set = only()?;
            let unwanted =
                |found: char| set.as_str().map_or(found.is_whitespace(), |set| set.contains(found));
            let text = if method == "rstrip" { text } else { text.trim_start_matches(unwanted) };
            (if method == "lstrip" { text } else { text.trim_end_matches(unwanted) }).into()
        }
        "removeprefix" => text.strip_prefix(only()?.text()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(only()?.text()?).unwrap_or(text).into(),
        "startswith" | "endswith" => {
            let [wanted, start] = bind(args, ["prefix", "start"])?;
            let text = &text
                [text.char_indices().nth(start.int_or(0)?.max(0) as usize).map_or(text.len(), |it| it.0)..];
            let choices = if wanted.as_str().is_some() { vec![wanted] } else { wanted.items()? };
            let fits =
                |part: &str| if method == "endswith" { text.ends_with(part) } else { text.starts_with(part) };
            choices.iter().filter_map(Value::as_str).any(fits).into()
        }
        "split" | "rsplit" => split(text, method == "rsplit", args)?,
        "splitlines" if bind(args, ["keepends"])?[0].is_true() => list(gather(text.split_inclusive('\n'))?),
        "splitlines" => list(gather(text.lines())?),
        "partition" | "rpartition" => {
            let separator = only()?;
            let separator = separator.text()?;
            let around = |(before, after)| [before, separator, after];
            tuple(match method {
                "partition" => text.split_once(separator).map_or([text, "", ""], around),
                _ => text.rsplit_once(separator).map_or(["", "", text], around),
            })
        }
        "replace" => {
            let [old, new, count] = bind(args, ["old", "new", "count"])?;
            let count = usize::try_from(count.int_or(-1)?).unwrap_or(usize::MAX);
            limits::text(text.matches(old.text()?).take(count).count(), new.text()?.len())?;
            text.replacen(old.text()?, new.text()?, count).into()
        }
        "join" => {
            let mut joined = String::new();
            for (index, item) in only()?.items()?.into_iter().enumerate() {
                joined.extend([if index == 0 { "" } else { text }, &state.format(item)?]);
                limits::text(1, joined.len())?;
            }
            joined.into()
        }
        "format" => {
            let (positional, named) = super::args::split(args);
            for value in positional
                .iter()
                .chain(named.iter().map(|(_, value)| value))
                .filter(|value| value.is_undefined())
            {
                state.format(value.clone())?;
            }
            limits::format(text, '{', args)?;
            format(FormatStyle::StrFormat, text, args)?.into()
        }
        "count" => text.matches(only()?.text()?).count().into(),
        "find" | "rfind" | "index" | "rindex" => {
            let [part, start] = bind(args, ["sub", "start"])?;
            let skipped =
                text.char_indices().nth(start.int_or(0)?.max(0) as usize).map_or(text.len(), |(at, _)| at);
            let rest = &text[skipped..];
            match if method.starts_with('r') { rest.rfind(part.text()?) } else { rest.find(part.text()?) } {
                Some(at) => text[..skipped + at].chars().count().into(),
                None if method.ends_with("find") => (-1).into(),
                None => return Err(refuse("the string does not hold that text")),
            }
        }
        "ljust" | "rjust" | "center" | "zfill" => pad(text, method, args)?.into(),
        "isdigit" | "isdecimal" | "isnumeric" => every(char::is_numeric),
        "isalpha" => every(char::is_alphabetic),
        "isalnum" => every(char::is_alphanumeric),
        "isspace" => every(char::is_whitespace),
        "islower" => (text.contains(char::is_lowercase) && !text.contains(char::is_uppercase)).into(),
        "isupper" => (text.contains(char::is_uppercase) && !text.contains(char::is_lowercase)).into(),
        // Templates have one kind of string.
        "encode" | "decode" => text.into(),
        _ => return Err(ErrorKind::UnknownMethod.into()),
    })
}

/// Lowers every letter but those for which `raises` holds of the character before.
fn recase(text: &str, raises: impl Fn(Option<char>) -> bool) -> String {
    let before = [None].into_iter().chain(text.chars().map(Some));
    let recased = text.chars().zip(before).map(|(character, before)| match raises(before) {
        true => character.to_uppercase().to_string(),
        false => character.to_lowercase().to_string(),
    });
    recased.collect()
}

fn split(text: &str, from_right: bool, args: &[Value]) -> Result<Value> {
    let [separator, limit] = bind(args, ["sep", "maxsplit"])?;
    let limit = usize::try_from(limit.int_or(-1)?).map_or(usize::MAX, |limit| limit + 1);
    let mut parts = Vec::new();
    match separator.as_str() {
        Some("") => return Err(refuse("cannot split at an empty separator")),
        Some(separator) if from_right => parts = gather(text.rsplitn(limit, separator))?,
        Some(separator) => parts = gather(text.splitn(limit, separator))?,
        None => {
            let mut rest = if from_right { text.trim_end() } else { text.trim_start() };
            while !rest.is_empty() && parts.len() <= MAX_ITEMS {
                let cut = match from_right {
                    true => rest.rsplit_once(char::is_whitespace).map(|(rest, word)| (word, rest.trim_end())),
                    false => {
                        rest.split_once(char::is_whitespace).map(|(word, rest)| (word, rest.trim_start()))
                    }
                };
                let (word, after) = cut.filter(|_| parts.len() + 1 < limit).unwrap_or((rest, ""));
                parts.push(word);
                rest = after;
            }
        }
    }
    if from_right {
        parts.reverse();
    }
    Ok(list(gather(parts)?))
}

pub fn pad(text: &str, method: &str, args: &[Value]) -> Result<String> {
    let [wanted, fill] = bind(args, ["width", "fillchar"])?;
    let (wanted, fill) = (width(&wanted, 80)?, fill.text_or(" ")?);
    let missing = wanted.saturating_sub(text.chars().count());
    limits::text(missing, fill.len())?;
    let left = match method {
        "zfill" => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+'])));
            return Ok(format!("{sign}{}{digits}", "0".repeat(missing)));
        }
        "ljust" => 0,
        "rjust" => missing,
        _ => missing / 2 + (missing & wanted & 1),
    };
    Ok(format!("{}{text}{}", fill.repeat(left), fill.repeat(missing - left)))
}
