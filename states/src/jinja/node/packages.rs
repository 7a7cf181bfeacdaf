//! `pkg.*`.

use minijinja::{State, Value};
use saltern_model::question::Question;

use super::{Family, ask, map, only, text};
use crate::jinja::{
    args::{Argument, Result, bind, split},
    values,
};

pub const FUNCTIONS: Family = &[
    ("pkg.version", version),
    ("pkg.list_pkgs", |state, _| Ok(map(&ask(state, "pkg.list_pkgs", Question::Packages("*".into()))?))),
    ("pkg.latest_version", |state, args| each(args, |name| candidate(state, name))),
    ("pkg.available_version", |state, args| each(args, |name| candidate(state, name))),
    ("pkg.upgrade_available", |state, args| Ok(candidate(state, &only(args, "name")?)?.is_true().into())),
    ("pkg.version_cmp", |state, args| {
        let [first, second] = bind(args, ["pkg1", "pkg2"])?.map(|version| version.to_string());
        if first.is_empty() || second.is_empty() {
            return Ok((first.cmp(&second) as i32).into());
        }
        Ok(ask(state, "pkg.version_cmp", Question::CompareVersions(first, second))?
            .as_i64()
            .unwrap_or(0)
            .into())
    }),
];

/// One value for one name, and a map for several.
fn each(args: &[Value], find: impl Fn(&str) -> Result<Value>) -> Result<Value> {
    match split(args).0 {
        [name] => find(name.text()?),
        names => Ok(values::dict(
            names.iter().map(|it| Ok((it.clone(), find(it.text()?)?))).collect::<Result<Vec<_>>>()?,
        )),
    }
}

fn candidate(state: &State, name: &str) -> Result<Value> {
    Ok(text(&ask(state, "pkg.latest_version", Question::Candidate(name.into()))?).into())
}

fn version(state: &mut State, args: &[Value]) -> Result<Value> {
    each(args, |name| {
        let installed = ask(state, "pkg.version", Question::Packages(name.into()))?;
        Ok(if name.contains('*') { map(&installed) } else { text(&installed[name]).into() })
    })
}
