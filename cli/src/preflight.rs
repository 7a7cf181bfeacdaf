//! The flags that override the checks of a host.

use saltern_api::hosts::Overrides;

#[derive(clap::Args)]
pub struct Preflight {
    /// Go on although this check finds something; may be repeated
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    #[cfg_attr(feature = "node", arg(value_parser = saltern_agent::preflight::CHECKS))]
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

#[cfg(feature = "node")]
impl Lockout {
    pub fn check(&self, ssh: Option<&[ipnet::IpNet]>) -> anyhow::Result<()> {
        Ok(saltern_setup::preflight::check_ssh(ssh, self.allow_ssh_lockout)?)
    }
}
