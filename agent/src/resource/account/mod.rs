//! Users and groups.

pub mod group;
mod ids;
pub mod known_hosts;
mod shadow;
pub mod ssh_auth;
pub mod user;

use std::sync::{Mutex, MutexGuard};

use nix::unistd::{Group, Uid, User};

use self::ids::Ids;
use crate::{
    error::{Context, Failure, Result},
    resource::word::word,
    sync::lock,
};

/// Held while changing accounts: the tools fail rather than wait for each other's locks.
pub fn changing() -> MutexGuard<'static, ()> {
    static CHANGING: Mutex<()> = Mutex::new(());
    lock(&CHANGING)
}

fn find_user(name: &str) -> Result<Option<User>> {
    User::from_name(word("a user's name", name)?).context(format_args!("look up the user {name}"))
}

fn find_group(name: &str) -> Result<Option<Group>> {
    Group::from_name(word("a group's name", name)?).context(format_args!("look up the group {name}"))
}

/// The user with this name or number.
pub fn user(name: &str) -> Result<User> {
    let found = match name.parse() {
        Ok(uid) => User::from_uid(Uid::from_raw(uid)).context(format_args!("look up the user {name}"))?,
        Err(_) => find_user(name)?,
    };
    found.ok_or_else(|| Failure::Missing(format!("there is no user {name}: require a user.present for it")))
}

/// The LSB fixes root's, as a user and as a group.
fn number(name: &str) -> Option<u32> {
    if name == "root" { Some(0) } else { name.parse().ok() }
}

pub fn uid(name: &str) -> Result<u32> {
    static KNOWN: Ids = Ids::new("/etc/passwd");
    number(name).map_or_else(|| KNOWN.get(name, || Ok(user(name)?.uid.as_raw())), Ok)
}

pub fn gid(name: &str) -> Result<u32> {
    static KNOWN: Ids = Ids::new("/etc/group");
    let missing = || Failure::Missing(format!("there is no group {name}: require a group.present for it"));
    number(name)
        .map_or_else(|| KNOWN.get(name, || Ok(find_group(name)?.ok_or_else(missing)?.gid.as_raw())), Ok)
}
