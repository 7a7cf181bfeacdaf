//! One module for each command.

mod addons;
mod audit;
mod backup;
mod bootstrap;
mod bundle;
mod call;
mod certs;
mod check;
mod config;
mod daemons;
mod dns;
mod etcd;
mod etcd_guard;
mod highstate;
mod image;
mod inspect;
mod jobs;
mod join;
mod kept;
mod kubeconfig;
mod manual;
mod node;
mod proxy;
mod reset;
mod restore;
mod run;
mod status;
mod support;
mod takeover;
mod token;
mod upgrade;
mod validate;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Bootstrap(bootstrap::Args),
    Token(token::Args),
    Join(join::Args),
    Highstate(highstate::Args),
    Apply(highstate::ApplyArgs),
    Config(config::Args),
    Upgrade(upgrade::Args),
    Etcd(etcd::Args),
    Status(status::Args),
    Validate(validate::Args),
    Node(node::Args),
    Image(image::Args),
    Certs(certs::Args),
    Kubeconfig(kubeconfig::Args),
    Jobs(jobs::Args),
    Audit(audit::Args),
    Support(support::Args),
    Takeover(takeover::Args),
    Run(run::Args),
    /// Runs one function on this machine, with salt-call's arguments
    Call(call::Args),
    Check(check::Args),
    Pillar(inspect::PillarArgs),
    Render(inspect::RenderArgs),
    Dns(dns::Args),
    Bundle(bundle::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Reset(reset::Args),
    Completions(manual::CompletionsArgs),
    Manual(manual::Args),
    /// Runs the master; its unit does this
    #[command(after_help = "Example:\n  systemctl start saltern-master")]
    Master,
    /// Runs the agent; its unit does this
    #[command(after_help = "Example:\n  systemctl start saltern-agent")]
    Agent,
    Proxy(proxy::Args),
    Addons(addons::Args),
    EtcdGuard(etcd_guard::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Bootstrap(args) => bootstrap::run(args),
            Self::Token(args) => token::run(args),
            Self::Join(args) => join::run(args),
            Self::Highstate(args) => highstate::run(args),
            Self::Apply(args) => highstate::apply(args),
            Self::Config(args) => config::run(args),
            Self::Upgrade(args) => upgrade::run(args),
            Self::Etcd(args) => etcd::run(args),
            Self::Status(args) => status::run(args),
            Self::Validate(args) => validate::run(args),
            Self::Node(args) => node::run(args),
            Self::Image(args) => image::run(args),
            Self::Certs(args) => certs::run(args),
            Self::Kubeconfig(args) => kubeconfig::run(args),
            Self::Takeover(args) => takeover::run(args),
            Self::Jobs(args) => jobs::run(args),
            Self::Run(args) => run::run(args),
            Self::Call(args) => call::run(args),
            Self::Check(args) => check::run(args),
            Self::Pillar(args) => inspect::pillar(args),
            Self::Render(args) => inspect::render(args),
            Self::Dns(args) => dns::run(args),
            Self::Bundle(args) => bundle::run(args),
            Self::Backup(args) => backup::run(args),
            Self::Restore(args) => restore::run(args),
            Self::EtcdGuard(args) => etcd_guard::run(args),
            Self::Reset(args) => reset::run(args),
            Self::Audit(args) => audit::run(args),
            Self::Support(args) => support::run(args),
            Self::Completions(args) => manual::completions(args),
            Self::Manual(args) => manual::run(args),
            Self::Master => daemons::master(),
            Self::Agent => daemons::agent(),
            Self::Proxy(args) => proxy::run(args),
            Self::Addons(args) => addons::run(args),
        }
    }
}
