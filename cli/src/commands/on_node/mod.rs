//! The commands that act on the Linux host that they run on.

mod addons;
mod adopt;
mod bootstrap;
mod bundle;
mod call;
mod daemons;
mod etcd_guard;
mod join;
mod kept;
mod proxy;
mod reset;

use std::process::ExitCode;

use crate::admin;

#[derive(clap::Subcommand)]
pub enum Command {
    Bootstrap(bootstrap::Args),
    Join(join::Args),
    Adopt(adopt::Args),
    Bundle(bundle::Args),
    /// Runs one function on this machine, with salt-call's arguments
    Call(call::Args),
    Reset(reset::Args),
    /// Runs the master; its unit does this
    #[command(after_help = "Example:\n  systemctl start saltern-master")]
    Master,
    /// Runs the agent; its unit does this
    #[command(after_help = "Example:\n  systemctl start saltern-agent")]
    Agent,
    Proxy(proxy::Args),
    Addons(addons::Args),
    EtcdGuard(etcd_guard::Args),
    /// Carries out what `saltern up` says on standard input; that runs this over SSH
    #[command(hide = true)]
    UpHost,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Bootstrap(args) => bootstrap::run(args),
            Self::Join(args) => join::run(args),
            Self::Adopt(args) => adopt::run(args),
            Self::Bundle(args) => bundle::run(args),
            Self::Call(args) => call::run(args),
            Self::Reset(args) => reset::run(args),
            Self::Master => daemons::master(),
            Self::Agent => daemons::agent(),
            Self::Proxy(args) => proxy::run(args),
            Self::Addons(args) => addons::run(args),
            Self::EtcdGuard(args) => etcd_guard::run(args),
            Self::UpHost => admin::block_on(async {
                saltern_setup::remote::serve(&saltern_setup::ThisHost).await?;
                Ok(ExitCode::SUCCESS)
            }),
        }
    }
}
