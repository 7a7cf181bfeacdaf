//! The checks that come before any change to a host, and the flags that override them.

use std::fmt::Write;

use anyhow::{Result, bail};
use clap::builder::PossibleValuesParser;
use ipnet::IpNet;
use saltern_agent::preflight::{self, CHECKS};
use saltern_model::Expectation;

use crate::output::usage;

#[derive(clap::Args)]
pub struct Preflight {
    /// Go on although this check finds something; may be repeated
    #[arg(long, value_name = "CHECK", value_delimiter = ',', value_parser = PossibleValuesParser::new(CHECKS))]
    skip_check: Vec<String>,
    #[command(flatten)]
    pub lockout: Lockout,
}

#[derive(clap::Args)]
pub struct Lockout {
    /// Go on although access.ssh leaves out the address that you are connected from
    #[arg(long)]
    allow_ssh_lockout: bool,
}

impl Preflight {
    /// Reports every finding at once.
    pub fn run(&self, expected: &Expectation, ssh: Option<&[IpNet]>) -> Result<()> {
        let mut found = String::new();
        for finding in preflight::check(expected) {
            if !self.skip_check.iter().any(|skipped| skipped == finding.check) {
                let preflight::Finding { check, problem, remedy } = finding;
                write!(found, "\n- {problem}\n  {remedy}\n  To go on anyway: --skip-check {check}")?;
            }
        }
        if let Err(lockout) = self.lockout.check(ssh) {
            write!(found, "\n- {lockout}")?;
        }
        if !found.is_empty() {
            bail!("this host is not ready, and nothing was changed:{found}");
        }
        Ok(())
    }
}

impl Lockout {
    pub fn check(&self, ssh: Option<&[IpNet]>) -> Result<()> {
        match ssh.and_then(preflight::ssh::locked_out) {
            Some(client) if !self.allow_ssh_lockout => Err(usage(format_args!(
                "access.ssh would lock out {client}, which you are connected from: add it, or pass --allow-ssh-lockout"
            ))),
            _ => Ok(()),
        }
    }
}
