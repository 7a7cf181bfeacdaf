//! The checks that come before any change to a host.

use ipnet::IpNet;
use saltern_agent::preflight::{Finding, ssh};
use saltern_model::Expectation;

use crate::{
    Host, Result,
    error::{fail, refuse},
};

/// What the operator has said to go on in spite of.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    pub skipped_checks: Vec<String>,
    pub allow_ssh_lockout: bool,
}

impl Overrides {
    /// Reports every finding at once, those in `more` too.
    pub(crate) fn check(
        &self,
        host: &impl Host,
        expected: &Expectation,
        ssh: Option<&[IpNet]>,
        more: Vec<Finding>,
    ) -> Result<()> {
        let mut found = String::new();
        for Finding { check, problem, remedy } in host.preflight(expected).into_iter().chain(more) {
            if !self.skips(check) {
                found += &format!("\n- {problem}\n  {remedy}\n  To go on anyway: --skip-check {check}");
            }
        }
        if let Err(lockout) = self.check_ssh(ssh) {
            found += &format!("\n- {lockout}");
        }
        if !found.is_empty() {
            fail!("this host is not ready, and nothing was changed:{found}");
        }
        Ok(())
    }

    pub(crate) fn skips(&self, check: &str) -> bool {
        self.skipped_checks.iter().any(|skipped| skipped == check)
    }

    pub fn check_ssh(&self, allowed: Option<&[IpNet]>) -> Result<()> {
        match allowed.and_then(ssh::locked_out) {
            Some(client) if !self.allow_ssh_lockout => refuse!(
                "access.ssh would lock out {client}, which you are connected from: add it, or pass --allow-ssh-lockout"
            ),
            _ => Ok(()),
        }
    }
}
