//! The checks that come before any change to a host.

use ipnet::IpNet;
use saltern_agent::preflight::{Finding, ssh};
pub use saltern_api::hosts::Overrides;
use saltern_model::Expectation;

use crate::{
    Host, Result,
    error::{fail, refuse},
};

/// Reports every finding at once, those in `more` too.
pub(crate) fn check(
    host: &impl Host,
    overrides: &Overrides,
    expected: &Expectation,
    ssh: Option<&[IpNet]>,
    more: Vec<Finding>,
) -> Result<()> {
    let found = findings(host, overrides, expected, ssh, more);
    if !found.is_empty() {
        let list: String = found.iter().map(|it| format!("\n- {}", it.replace('\n', "\n  "))).collect();
        fail!("this host is not ready, and nothing was changed:{list}");
    }
    Ok(())
}

/// Each with its remedy.
pub(crate) fn findings(
    host: &impl Host,
    overrides: &Overrides,
    expected: &Expectation,
    ssh: Option<&[IpNet]>,
    more: Vec<Finding>,
) -> Vec<String> {
    let all = host.preflight(expected).into_iter().chain(more).filter(|it| !overrides.skips(it.check));
    all.map(|Finding { check, problem, remedy }| {
        format!("{problem}\n{remedy}\nTo go on anyway: --skip-check {check}")
    })
    .chain(check_ssh(ssh, overrides.allow_ssh_lockout).err().map(|lockout| lockout.to_string()))
    .collect()
}

pub fn check_ssh(allowed: Option<&[IpNet]>, may_lock_out: bool) -> Result<()> {
    match allowed.and_then(ssh::locked_out) {
        Some(client) if !may_lock_out => refuse!(
            "access.ssh would lock out {client}, which you are connected from: add it, or pass --allow-ssh-lockout"
        ),
        _ => Ok(()),
    }
}
