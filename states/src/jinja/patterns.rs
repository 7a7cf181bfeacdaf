//! Regular expressions, with Python's flags and replacement syntax.

use fancy_regex::{Expander, Regex};
use minijinja::{State, Value};

use super::{
    args::{Argument, Result, bind, fail},
    limits, values,
};

fn compile(pattern: &Value, ignore_case: &Value, multiline: &Value) -> Result<Regex> {
    let flag = |flag: &Value, text| if flag.is_true() { text } else { "" };
    let pattern = pattern.text()?.replace(r"\Z", r"\z");
    Regex::new(&format!("{}{}{pattern}", flag(ignore_case, "(?i)"), flag(multiline, "(?m)")))
        .map_err(|error| fail(format!("`{pattern}` is not a regular expression: {error}")))
}

fn gave_up(error: fancy_regex::Error) -> minijinja::Error {
    fail(format!("the regular expression gave up: {error}"))
}

/// The groups of the first match, or the match itself if the pattern has none.
pub fn search(args: &[Value], at_start: bool) -> Result<Value> {
    let [text, pattern, ignore_case, multiline] = bind(args, ["txt", "rgx", "ignorecase", "multiline"])?;
    let found = compile(&pattern, &ignore_case, &multiline)?.captures(text.text()?).map_err(gave_up)?;
    let found = found.filter(|groups| !at_start || groups.get(0).is_some_and(|whole| whole.start() == 0));
    Ok(found.map_or(().into(), |groups| {
        values::tuple(
            groups.iter().skip(usize::from(groups.len() > 1)).map(|group| group.map(|group| group.as_str())),
        )
    }))
}

pub fn replace(_: &mut State, args: &[Value]) -> Result<Value> {
    let [text, pattern, replacement, ignore_case, multiline] =
        bind(args, ["txt", "rgx", "val", "ignorecase", "multiline"])?;
    let (text, regex) = (text.text()?, compile(&pattern, &ignore_case, &multiline)?);
    let parts = replacement.text()?.split(r"\\").map(|part| part.replace(r"\n", "\n").replace(r"\t", "\t"));
    let replacement = parts.collect::<Vec<_>>().join(r"\\");
    let (mut replaced, mut done) = (String::new(), 0);
    for groups in regex.captures_iter(text) {
        let groups = groups.map_err(gave_up)?;
        let Some(whole) = groups.get(0) else { continue };
        replaced += &text[done..whole.start()];
        Expander::python().append_expansion(&mut replaced, &replacement, &groups);
        limits::text(1, replaced.len())?;
        done = whole.end();
    }
    Ok((replaced + &text[done..]).into())
}

pub fn escape(_: &mut State, args: &[Value]) -> Result<Value> {
    let mut escaped = String::new();
    for character in bind(args, ["value"])?[0].text()?.chars() {
        escaped.extend("()[]{}?*+-|^$\\.&~# \t\n\r".contains(character).then_some('\\'));
        escaped.push(character);
    }
    Ok(escaped.into())
}
