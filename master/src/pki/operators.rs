//! Operators, their tokens and their certificates. An operator is the keys that it has logged in with.

use std::{net::SocketAddr, time::Duration};

use saltern_api::{Invitation, Login, Operator, OperatorName};
use saltern_model::{
    Digest,
    action::cluster::{Issuer, Profile},
};
use saltern_wire::{Token, certificate::Certificate};
use serde::{Deserialize, Serialize};

use crate::{
    Error,
    error::{Result, fail, refuse},
    keys::DAY,
    ledger::Ledger,
    store::Write,
};

/// No node's name has a colon, so no node's certificate has such a subject.
const SUBJECT: &str = "operator:";
const LIFETIME: Duration = DAY;
/// A machine that has got no certificate for this long must log in again.
const LAPSE_SECONDS: i64 = 30 * 24 * 60 * 60;
/// A copy of a login that keeps no certificate, as in CI, asks for one each time. Not each is stored.
const NOTED_SECONDS: i64 = 60 * 60;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub name: OperatorName,
    pub is_read_only: bool,
    added_by: String,
    added_at: i64,
    /// The latest.
    token: StoredToken,
    logins: Vec<Machine>,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredToken {
    id: String,
    hash: Digest,
    expires_at: i64,
    used_by: Option<Digest>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Machine {
    key: Digest,
    renewed_at: i64,
}

impl Machine {
    fn is_live(&self, now: i64) -> bool {
        now - self.renewed_at < LAPSE_SECONDS
    }
}

/// For an operator who exists, the token is for one more machine, and any earlier one stops working.
pub fn add(
    ledger: &Ledger,
    by: &str,
    invitation: Invitation,
    masters: Vec<SocketAddr>,
    now: i64,
) -> Result<Token> {
    let Invitation { name, is_read_only, ttl_seconds } = invitation;
    // Holding the ledger keeps two changes of one operator apart.
    let writer = ledger.write();
    let token = Token::for_operator(writer.keys.fingerprint()?, masters);
    let expires_at = now.saturating_add_unsigned(ttl_seconds);
    let stored =
        StoredToken { id: token.id.clone(), hash: Digest::of(token.secret), expires_at, used_by: None };
    let record = match ledger.store.read::<Record>(&key(&name))? {
        Some(record) if record.is_read_only != is_read_only => refuse!(
            "{name} exists, and is {}: {} --read-only, or run `saltern operator remove {name}` first",
            if is_read_only { "not read-only" } else { "read-only" },
            if is_read_only { "leave out" } else { "add" },
        ),
        Some(record) => Record { token: stored, ..record },
        None => Record {
            name,
            is_read_only,
            added_by: by.into(),
            added_at: now,
            token: stored,
            logins: Vec::new(),
        },
    };
    save(ledger, &record).map(|()| token)
}

pub fn list(ledger: &Ledger, now: i64) -> Result<Vec<Operator>> {
    let shown = |Record { name, is_read_only, added_by, added_at, token, logins }| Operator {
        name,
        is_read_only,
        added_by,
        added_at,
        logins: logins.iter().filter(|login| login.is_live(now)).count(),
        renewed_at: logins.iter().map(|login| login.renewed_at).max(),
        token_expires_at: Some(token.expires_at).filter(|at| *at > now && token.used_by.is_none()),
    };
    Ok(all(ledger)?.into_iter().map(shown).collect())
}

pub fn remove(ledger: &Ledger, name: &OperatorName) -> Result<()> {
    let _writer = ledger.write();
    if ledger.store.get(&key(name))?.is_none() {
        refuse!("there is no operator {name}: `saltern operator list` shows them");
    }
    ledger.store.commit(&[Write::delete(key(name))])
}

/// Uses the token up, and gives the first certificate. The key that used it may ask again.
pub fn log_in(ledger: &Ledger, Login { proof, public_key }: &Login, now: i64) -> Result<(Record, String)> {
    let (_writer, machine) = (ledger.write(), Digest::of(public_key));
    let is_its =
        |record: &Record| record.token.id == proof.id && record.token.hash == Digest::of(proof.secret);
    let Some(mut record) = all(ledger)?.into_iter().find(is_its) else {
        fail!(
            "the master does not know this token. A later one may have replaced it, or its operator was removed: \
             get another from `saltern operator add`"
        );
    };
    let remedy = remedy(&record);
    if record.token.used_by.is_some_and(|used_by| used_by != machine) {
        fail!("the token has been used, and works only once: {remedy}");
    }
    if record.token.expires_at <= now {
        let ago = humantime::format_duration(Duration::from_secs(now.abs_diff(record.token.expires_at)));
        fail!("the token expired {ago} ago: {remedy}");
    }
    let certificate = sign(ledger, &record.name, public_key)?;
    record.token.used_by = Some(machine);
    record.logins.retain(|login| login.is_live(now) && login.key != machine);
    record.logins.push(Machine { key: machine, renewed_at: now });
    save(ledger, &record).map(|()| (record, certificate))
}

/// The name in an operator's certificate. `None` for any other.
pub fn claimed(certificate: &Certificate) -> Option<OperatorName> {
    certificate.common_name.strip_prefix(SUBJECT)?.parse().ok()
}

/// The operator whose key the certificate is for, whatever its dates.
pub fn identify(ledger: &Ledger, certificate: &Certificate, now: i64) -> Result<Record> {
    let Some(name) = claimed(certificate) else { fail!("this certificate is no operator's") };
    let (record, machine) = (ledger.store.read::<Record>(&key(&name))?, Digest::of(&certificate.public_key));
    match record
        .as_ref()
        .and_then(|record| Some((record, record.logins.iter().find(|it| it.key == machine)?)))
    {
        Some((record, login)) if login.is_live(now) => Ok(record.clone()),
        Some((record, _)) => {
            fail!("this login has not been used for 30 days, and has lapsed: {}", remedy(record))
        }
        None => fail!(
            "the master does not know this login of {name}. The operator was removed, or the cluster was restored: \
             log in with a token from `saltern operator add`, run on a master or by another operator. With SSH, \
             `saltern up DIR` logs you in too"
        ),
    }
}

/// A new certificate in place of the one shown, if that is due. It works also while the store takes nothing.
pub fn renew(ledger: &Ledger, certificate: &Certificate, now: i64) -> Result<Option<String>> {
    if !certificate.is_due(now) {
        return Ok(None);
    }
    let _writer = ledger.write();
    let (mut record, machine) = (identify(ledger, certificate, now)?, Digest::of(&certificate.public_key));
    let is_stale =
        |login: &&mut Machine| login.key == machine && (now - login.renewed_at).abs() > NOTED_SECONDS;
    if let Some(login) = record.logins.iter_mut().find(is_stale) {
        login.renewed_at = now;
        match save(ledger, &record) {
            Ok(()) | Err(Error::ReadOnly(_)) => {}
            Err(error) => return Err(error),
        }
    }
    sign(ledger, &record.name, &certificate.public_key).map(Some)
}

fn sign(ledger: &Ledger, name: &OperatorName, public_key: &[u8]) -> Result<String> {
    let profile = Profile::client("operator", Issuer::Enrollment, &format!("{SUBJECT}{name}"), "");
    ledger.read().keys.sign(&profile, public_key, LIFETIME)
}

fn remedy(Record { name, is_read_only, .. }: &Record) -> String {
    let flag = if *is_read_only { " --read-only" } else { "" };
    format!("get a new token from `saltern operator add {name}{flag}`")
}

fn save(ledger: &Ledger, record: &Record) -> Result<()> {
    ledger.store.commit(&[Write::put(key(&record.name), record)])
}

fn all(ledger: &Ledger) -> Result<Vec<Record>> {
    ledger.store.read_all("operator/")
}

fn key(name: &OperatorName) -> String {
    format!("operator/{name}")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rcgen::PublicKeyData;
    use saltern_wire::{certificate::new_key, now};

    use super::*;
    use crate::{keys::read, store::Sqlite};

    const DAYS: i64 = 24 * 60 * 60;

    #[test]
    fn a_login_renews_itself_while_it_is_used_and_lapses_if_it_is_not() {
        let folder = tempfile::tempdir().unwrap();
        crate::initialize(folder.path()).unwrap();
        let ledger =
            Ledger::load(Arc::new(Sqlite::open(&crate::store_path(folder.path())).unwrap())).unwrap();
        let invitation = Invitation { name: "ada".parse().unwrap(), is_read_only: false, ttl_seconds: 60 };
        let (now, public_key) = (now(), new_key().unwrap().subject_public_key_info());
        let login =
            Login { proof: add(&ledger, "root", invitation, Vec::new(), now).unwrap().proof(), public_key };
        assert!(log_in(&ledger, &login, now + 61).err().unwrap().to_string().contains("expired 1s ago"));
        let certificate = read(&log_in(&ledger, &login, now).unwrap().1).unwrap();

        assert!(!certificate.is_valid(now + DAYS + 5));
        assert!(renew(&ledger, &certificate, now + 60).unwrap().is_none());
        for day in [29, 58] {
            assert!(renew(&ledger, &certificate, now + day * DAYS).unwrap().is_some(), "{day}");
        }
        assert!(renew(&ledger, &certificate, now + 89 * DAYS).unwrap_err().to_string().contains("lapsed"));
    }
}
