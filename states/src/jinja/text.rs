//! The filters that Salt and Jinja have for sizes, names and small tests on text.

use minijinja::{State, Value};

use super::{
    args::{Argument, Result, bind, fail, width},
    limits, values,
};

/// `2K` is 2048, and with `handle_metric` `2kB` is 2000.
pub fn human_to_bytes(_: &mut State, args: &[Value]) -> Result<Value> {
    let [size, default_unit, metric] = bind(args, ["size", "default_unit", "handle_metric"])?;
    let text = size.to_string();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = if unit.is_empty() { default_unit.text_or("B")? } else { unit }.trim().to_uppercase();
    let base: f64 = if metric.is_true() && unit.len() == 2 && unit.ends_with('B') { 1000.0 } else { 1024.0 };
    let power = unit.chars().next().and_then(|letter| "BKMGTPE".find(letter));
    let bytes =
        number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * base.powi(power as i32));
    bytes.map(|bytes| (bytes as u64).into()).ok_or_else(|| fail(format!("{size:?} is no size")))
}

pub fn file_size(_: &mut State, args: &[Value]) -> Result<Value> {
    let [size, binary] = bind(args, ["value", "binary"])?;
    let bytes: f64 = size.to_string().parse().map_err(|_| fail(format!("{size:?} is no number")))?;
    let (base, units): (f64, _) = match binary.is_true() {
        true => (1024.0, ["KiB", "MiB", "GiB", "TiB", "PiB"]),
        false => (1000.0, ["kB", "MB", "GB", "TB", "PB"]),
    };
    let unit = (1..).zip(units).take_while(|(power, _)| bytes >= base.powi(*power)).last();
    Ok(match unit {
        Some((power, unit)) => format!("{:.1} {unit}", bytes / base.powi(power)),
        None if bytes == 1.0 => "1 Byte".into(),
        None => format!("{} Bytes", bytes as i64),
    }
    .into())
}

pub fn snake_case(_: &mut State, args: &[Value]) -> Result<Value> {
    let letters: Vec<char> = bind(args, ["camel_input"])?[0].text()?.chars().collect();
    let mut snake = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let is_lower = |at: usize| letters.get(at).is_some_and(|letter| letter.is_lowercase());
        snake.extend(
            (at > 0 && letter.is_uppercase() && (is_lower(at - 1) || is_lower(at + 1))).then_some('_'),
        );
        snake.extend(letter.to_lowercase());
    }
    Ok(snake.into())
}

pub fn camel_case(state: &mut State, args: &[Value]) -> Result<Value> {
    let [text, upper] = bind(args, ["snake_input", "uppercamel"])?;
    let mut camel = String::new();
    for (at, word) in text.text()?.split('_').enumerate() {
        let word = Value::from(word);
        camel += if at == 0 && !upper.is_true() { word } else { word.call_method(state, "capitalize", &[])? }
            .text()?;
    }
    Ok(camel.into())
}

pub fn is_hex(_: &mut State, args: &[Value]) -> Result<Value> {
    let text = bind(args, ["value"])?[0].to_string();
    let digits = text.trim().trim_start_matches("0x");
    Ok((!digits.is_empty() && digits.chars().all(|digit| digit.is_ascii_hexdigit())).into())
}

pub fn is_in_any(_: &mut State, args: &[Value]) -> Result<Value> {
    let [part, list] = bind(args, ["string_to_search_for", "list_to_search"])?;
    let part = part.text()?;
    Ok(list.items()?.iter().filter_map(Value::as_str).any(|item| item.contains(part)).into())
}

pub fn sorted_ignoring_case(_: &mut State, args: &[Value]) -> Result<Value> {
    let mut items = bind(args, ["to_sort"])?[0].items()?;
    items.sort_by_cached_key(|item| item.to_string().to_lowercase());
    Ok(values::list(items))
}

pub fn wordwrap(_: &mut State, args: &[Value]) -> Result<Value> {
    let names = ["s", "width", "break_long_words", "wrapstring", "break_on_hyphens"];
    let [text, limit, cuts, separator, at_hyphens] = bind(args, names)?;
    let lines = wrap(text.text()?, width(&limit, 79)?, cuts.flag_or(true), at_hyphens.flag_or(true));
    let separator = separator.text_or("\n")?;
    limits::text(lines.len(), separator.len())?;
    Ok(lines.join(separator).into())
}

/// As Python's textwrap: spaces stay, except where a line is broken.
pub fn wrap(text: &str, limit: usize, cuts_long_words: bool, at_hyphens: bool) -> Vec<String> {
    let (mut lines, limit) = (Vec::new(), limit.max(1));
    for paragraph in text.lines() {
        let (letters, first) = (Vec::from_iter(paragraph.chars()), lines.len());
        let is_letter = |at: usize| letters.get(at).is_some_and(|it| it.is_alphabetic());
        let may_break = |at: usize| {
            at == letters.len()
                || letters[at - 1].is_whitespace() != letters[at].is_whitespace()
                || at_hyphens
                    && at > 2
                    && letters[at - 1] == '-'
                    && [at - 3, at - 2, at, at + 1].into_iter().all(is_letter)
        };
        let mut start = 0;
        while start < letters.len() {
            let reach = letters.len().min(start + limit);
            let fitting = (start + 1..=reach).rfind(|at| may_break(*at)).unwrap_or(start);
            let is_long = fitting + limit < letters.len() && !(fitting + 1..=fitting + limit).any(may_break);
            let end = match is_long {
                true if cuts_long_words => reach,
                true if fitting == start => {
                    (reach..=letters.len()).find(|at| may_break(*at)).unwrap_or(reach)
                }
                _ => fitting,
            };
            lines.extend(
                Some(String::from_iter(&letters[start..end]).trim_end().to_owned())
                    .filter(|it| !it.is_empty()),
            );
            start = end + letters[end..].iter().take_while(|it| it.is_whitespace()).count();
        }
        lines.extend((lines.len() == first).then(String::new));
    }
    lines
}

/// ` name="value"` for each entry of a map that has a value.
pub fn xml_attributes(_: &mut State, args: &[Value]) -> Result<Value> {
    const ENTITIES: [(char, &str); 5] =
        [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&#34;"), ('\'', "&#39;")];
    let [map, autospace] = bind(args, ["d", "autospace"])?;
    let escape =
        |it: &Value| ENTITIES.iter().fold(it.to_string(), |text, (sign, entity)| text.replace(*sign, entity));
    let mut text = String::new();
    for (name, value) in values::pairs(&map)?.iter().filter(|(_, value)| value.is_given()) {
        if name.to_string().contains(|found: char| found.is_ascii_whitespace() || "/>=".contains(found)) {
            return Err(fail(format!("{name:?} cannot be the name of an attribute")));
        }
        text += &format!(" {}=\"{}\"", escape(name), escape(value));
        limits::text(1, text.len())?;
    }
    Ok(if autospace.flag_or(true) { &text } else { text.trim_start() }.into())
}
