//! The flags that override the checks of a host.

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use ipnet::IpNet;
use saltern_agent::preflight::CHECKS;
use saltern_setup::preflight::Overrides;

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

impl From<Preflight> for Overrides {
    fn from(Preflight { skip_check, lockout }: Preflight) -> Self {
        Self { skipped_checks: skip_check, allow_ssh_lockout: lockout.allow_ssh_lockout }
    }
}

impl Lockout {
    pub fn check(&self, ssh: Option<&[IpNet]>) -> Result<()> {
        Ok(Overrides { allow_ssh_lockout: self.allow_ssh_lockout, ..Default::default() }.check_ssh(ssh)?)
    }
}
