//! One module for each command.

mod apply;
mod audit;
mod backup;
mod certs;
mod check;
mod config;
mod context;
mod dns;
mod encrypt;
mod etcd;
mod highstate;
mod image;
mod init;
mod inspect;
mod jobs;
mod kubeconfig;
mod lint;
mod login;
mod manual;
mod node;
#[cfg(feature = "node")]
mod on_node;
mod operator;
mod restore;
mod run;
mod status;
mod support;
mod takeover;
mod token;
mod up;
mod upgrade;
mod validate;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Up(up::Args),
    Init(init::Args),
    Apply(apply::Args),
    Highstate(highstate::Args),
    Status(status::Args),
    Validate(validate::Args),
    Jobs(jobs::Args),
    Config(config::Args),
    Login(login::Args),
    Context(context::Args),
    Operator(operator::Args),
    Kubeconfig(kubeconfig::Args),
    Token(token::Args),
    Node(node::Args),
    Image(image::Args),
    Upgrade(upgrade::Args),
    Etcd(etcd::Args),
    Certs(certs::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Takeover(takeover::Args),
    Run(run::Args),
    Audit(audit::Args),
    Support(support::Args),
    Check(check::Args),
    Lint(lint::Args),
    Encrypt(encrypt::Args),
    Pillar(inspect::PillarArgs),
    Render(inspect::RenderArgs),
    Dns(dns::Args),
    Completions(manual::CompletionsArgs),
    Manual(manual::Args),
    #[cfg(feature = "node")]
    #[command(flatten)]
    OnNode(on_node::Command),
}

impl Command {
    pub fn run(self, context: Option<String>) -> anyhow::Result<ExitCode> {
        #[cfg(feature = "node")]
        if context.is_some() && matches!(self, Self::OnNode(_)) {
            return Err(crate::output::usage(
                "this command acts on this machine, and on no cluster: drop --context",
            ));
        }
        context.into_iter().for_each(crate::admin::choose_context);
        match self {
            Self::Up(args) => up::run(args),
            Self::Init(args) => init::run(args),
            Self::Apply(args) => apply::run(args),
            Self::Highstate(args) => highstate::run(args),
            Self::Status(args) => status::run(args),
            Self::Validate(args) => validate::run(args),
            Self::Jobs(args) => jobs::run(args),
            Self::Config(args) => config::run(args),
            Self::Login(args) => login::run(args),
            Self::Context(args) => context::run(args),
            Self::Operator(args) => operator::run(args),
            Self::Kubeconfig(args) => kubeconfig::run(args),
            Self::Token(args) => token::run(args),
            Self::Node(args) => node::run(args),
            Self::Image(args) => image::run(args),
            Self::Upgrade(args) => upgrade::run(args),
            Self::Etcd(args) => etcd::run(args),
            Self::Certs(args) => certs::run(args),
            Self::Backup(args) => backup::run(args),
            Self::Restore(args) => restore::run(args),
            Self::Takeover(args) => takeover::run(args),
            Self::Run(args) => run::run(args),
            Self::Audit(args) => audit::run(args),
            Self::Support(args) => support::run(args),
            Self::Check(args) => check::run(args),
            Self::Lint(args) => lint::run(args),
            Self::Encrypt(args) => encrypt::run(args),
            Self::Pillar(args) => inspect::pillar(args),
            Self::Render(args) => inspect::render(args),
            Self::Dns(args) => dns::run(args),
            Self::Completions(args) => manual::completions(args),
            Self::Manual(args) => manual::run(args),
            #[cfg(feature = "node")]
            Self::OnNode(command) => command.run(),
        }
    }
}
