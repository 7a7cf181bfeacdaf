//! `user.*` and `group.*`.

use minijinja::{State, Value};
use saltern_model::question::Question;
use serde_json::Value as Json;

use super::{Family, ask, list, map, only};
use crate::jinja::{
    args::{Argument, Result},
    values::from_json,
};

pub const FUNCTIONS: Family = &[
    ("user.info", |state, args| Ok(map(&user(state, args, "name")?))),
    ("user.list_groups", |state, args| Ok(list(&user(state, args, "name")?["groups"]))),
    ("user.list_users", |state, _| Ok(list(&ask(state, "user.list_users", Question::Users)?))),
    ("user.primary_group", |state, args| {
        let gid = user(state, args, "name")?["gid"].to_string();
        Ok(field(&group(state, &[gid.into()], "gid")?, "name"))
    }),
    ("user.getent", |state, _| every(state, Question::Users, Question::User)),
    ("group.info", |state, args| Ok(map(&group(state, args, "name")?))),
    ("group.getent", |state, _| every(state, Question::Groups, Question::Group)),
    ("file.user_to_uid", |state, args| Ok(field(&user(state, args, "user")?, "uid"))),
    ("file.uid_to_user", |state, args| Ok(field(&user(state, args, "uid")?, "name"))),
    ("file.group_to_gid", |state, args| Ok(field(&group(state, args, "group")?, "gid"))),
    ("file.gid_to_group", |state, args| Ok(field(&group(state, args, "gid")?, "name"))),
];

fn user(state: &State, args: &[Value], parameter: &str) -> Result<Json> {
    ask(state, "user.info", Question::User(only(args, parameter)?))
}

fn group(state: &State, args: &[Value], parameter: &str) -> Result<Json> {
    ask(state, "group.info", Question::Group(only(args, parameter)?))
}

fn field(account: &Json, name: &str) -> Value {
    from_json(&account[name]).or("")
}

fn every(state: &State, names: Question, one: fn(String) -> Question) -> Result<Value> {
    let names = list(&ask(state, "getent", names)?).items()?;
    let accounts = names.iter().map(|name| ask(state, "getent", one(name.to_string())));
    Ok(list(&accounts.collect::<Result<Json>>()?))
}
