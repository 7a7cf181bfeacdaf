//! The part of `user.present` that is in `/etc/shadow`: the password, its lock and its ages.

use std::fs;

use saltern_model::{Changes, MASK, action::system::User};

use crate::{
    error::{Context, Failure, Result},
    process::{Tools, succeed},
    resource::file::lines::one_line,
};

/// What is not as it should be.
#[derive(Default)]
struct Amiss {
    hash: Option<String>,
    /// Each with its option of `chage`.
    ages: Vec<(&'static str, i64)>,
}

fn survey(user: &User, tools: &Tools) -> Result<Amiss> {
    let ages = [
        ("lastday", user.date),
        ("mindays", user.mindays),
        ("maxdays", user.maxdays),
        ("warndays", user.warndays),
        ("inactive", user.inactdays),
        ("expiredate", user.expire),
    ];
    let has_ages = ages.iter().any(|(_, days)| days.is_some());
    if user.password.is_none() && !user.empty_password && user.password_lock.is_none() && !has_ages {
        return Ok(Amiss::default());
    }
    let shadow = fs::read_to_string("/etc/shadow").context("read /etc/shadow")?;
    let entry = shadow.lines().find_map(|line| line.strip_prefix(&user.name)?.strip_prefix(':'));
    let mut fields = entry.unwrap_or("!").split(':');
    let has = fields.next().unwrap_or_default();
    let found = fields.map(|days| days.parse().unwrap_or(-1)).chain([-1; 6]);
    let ages = ages.into_iter().zip(found).filter_map(|((option, wanted), found)| {
        wanted.filter(|wanted| wanted.0 != found).map(|wanted| (option, wanted.0))
    });
    Ok(Amiss { hash: Some(hash(user, has, tools)?).filter(|hash| hash != has), ages: ages.collect() })
}

/// The field as it should be. A `!` before it is the lock.
fn hash(user: &User, has: &str, tools: &Tools) -> Result<String> {
    let is_unset = has.trim_matches(['!', '*']).is_empty();
    // Empty text, as from a missing pillar key, must not open the account: `empty_password` does that.
    let password = user.password.as_deref().filter(|password| !password.is_empty());
    let hash = match password.filter(|_| user.enforce_password || is_unset) {
        Some(_) if user.empty_password => {
            return Err(Failure::Failed("give password or empty_password, not both".into()));
        }
        Some(password) if user.hash_password => {
            // With the salt that it has, the same password gives the same hash.
            let salt = has.trim_start_matches('!').strip_prefix("$6$").and_then(|rest| rest.rsplit_once('$'));
            let mut command = tools.command("openssl")?;
            command.args(["passwd", "-6", "-stdin"]).args(salt.iter().flat_map(|(salt, _)| ["-salt", salt]));
            succeed(&mut command, Some(one_line("a password", password)?))?
        }
        Some(hash) => one_line("a password", hash)?.into(),
        None if user.empty_password => String::new(),
        None => has.into(),
    };
    Ok(match user.password_lock {
        Some(true) if !hash.starts_with('!') => format!("!{hash}"),
        // An account without a password would be open to anyone.
        Some(false) if !hash.trim_start_matches('!').is_empty() => hash.trim_start_matches('!').into(),
        _ => hash,
    })
}

pub fn differences(user: &User, tools: &Tools) -> Result<Changes> {
    let Amiss { hash, ages } = survey(user, tools)?;
    let ages = ages.into_iter().map(|(option, days)| (option.into(), days.into()));
    Ok(hash.map(|_| ("password".into(), MASK.into())).into_iter().chain(ages).collect())
}

pub fn mend(user: &User, tools: &Tools) -> Result<()> {
    match survey(user, tools)?.hash.as_deref() {
        Some("") => drop(tools.run("passwd", ["--delete", &user.name])?),
        // Through a pipe: any user can read a program's arguments.
        Some(hash) => {
            succeed(tools.command("chpasswd")?.arg("--encrypted"), Some(&format!("{}:{hash}\n", user.name)))?;
        }
        None => {}
    }
    // A new password has a new date, so the ages are looked at after it.
    let ages = survey(user, tools)?.ages;
    if !ages.is_empty() {
        let options = ages.iter().map(|(option, days)| format!("--{option}={days}"));
        tools.run("chage", options.chain([user.name.clone()]))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_empty_password_removes_a_password() {
        let field = |args| hash(&serde_json::from_value(args).unwrap(), "$6$old", &Tools::default()).unwrap();
        assert_eq!(field(json!({"password": ""})), "$6$old");
        assert_eq!(field(json!({"password": "$6$new"})), "$6$new");
        assert_eq!(field(json!({"empty_password": true})), "");
    }
}
