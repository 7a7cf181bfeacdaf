use std::{collections::BTreeMap, env, path::PathBuf, process::ExitCode};

use anyhow::Result;
use saltern_api::{Origin, Recovery, Request};
use saltern_model::{NodeName, Secret};
use saltern_pillar::config::Config;

use crate::{
    admin,
    display::job,
    output::{self, usage},
    preflight::Preflight,
};

/// Brings the cluster back from a backup, on a blank machine, or from one surviving etcd member
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  saltern restore demo.backup --identity key.txt    # on a blank machine\n  \
                  saltern restore s3://backups/demo/ --endpoint https://s3.example -i key.txt\n  \
                  saltern restore --from-member cp1                 # on the master, after etcd lost its quorum"
)]
pub struct Args {
    /// What `saltern backup` wrote, or s3://BUCKET/PREFIX/ for the latest there, with the login in the AWS_ variables
    #[arg(required_unless_present = "from_member")]
    file: Option<PathBuf>,
    /// The S3 server [default: that of backup.s3 in --config, $AWS_ENDPOINT_URL, or Amazon's]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The age secret key's file, for an encrypted backup; may be repeated [default: /etc/saltern/backup-key.txt]
    #[arg(long = "identity", short, value_name = "FILE")]
    identities: Vec<PathBuf>,
    /// A bundle of the versions that the cluster ran; give both, for a backup made during an upgrade [default: as bootstrap finds one]
    #[arg(long = "bundle", value_name = "FILE")]
    bundles: Vec<PathBuf>,
    /// The lost master whose place this host takes [default: the one with its address or name, else the first]
    #[arg(long)]
    name: Option<NodeName>,
    /// Use this in place of the backup's cluster.yaml, as when that lists this node at another address
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Start etcd again from this member's data, and have the others join it afresh
    #[arg(long, value_name = "NODE", conflicts_with_all = ["file", "endpoint", "identities", "bundles", "name", "config"])]
    from_member: Option<NodeName>,
    /// Check everything and say what would be done, but change nothing
    #[arg(long)]
    test: bool,
    #[command(flatten)]
    preflight: Preflight,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let succeeded = admin::block_on(async {
        match args.from_member.clone() {
            Some(member) => {
                let request =
                    Request::Restore(Recovery { origin: Origin::Member(member), preview: args.test });
                Ok(job::follow(admin::job(request).await?, false).await?.succeeded)
            }
            #[cfg(feature = "node")]
            None if args.test || admin::is_local()? => here(args).await,
            None => Err(usage(
                "this would make a master of the machine that it runs on: run it on the server, or use \
                 `saltern up DIR --restore` from here",
            )),
        }
    })?;
    Ok(output::exit(succeeded))
}

/// The `AWS_` variables that a restore from S3 heeds. They may be for some other account, so what `config` says goes first.
pub fn aws_variables(config: Option<&Config>) -> BTreeMap<String, Secret> {
    let s3 = config.and_then(|config| config.backup.s3.as_ref());
    if s3.is_some_and(|s3| s3.login.is_some() && !s3.is_secret_encrypted()) {
        return BTreeMap::new();
    }
    let names = ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "REGION"]
        .into_iter()
        .chain(s3.is_none().then_some("ENDPOINT_URL"));
    let read =
        |name: String| Some((name.clone(), Secret::new(env::var(name).ok().filter(|it| !it.is_empty())?)));
    names.filter_map(|name| read(format!("AWS_{name}"))).collect()
}

#[cfg(feature = "node")]
async fn here(args: Args) -> Result<bool> {
    use saltern_setup::{
        ThisHost,
        restore::{self, Location, Replacement, Restore},
        s3,
    };

    use crate::{config_file::ConfigFile, terminal::Terminal};

    let Args { file, endpoint, identities, bundles, name, config, test: preview, preflight, .. } = args;
    let file = file.ok_or_else(|| usage("give a backup, or --from-member"))?;
    let config = config.map(|path| ConfigFile::read(Some(&path))).transpose()?.flatten();
    let backup = match file.to_str().filter(|it| it.starts_with(s3::SCHEME)) {
        Some(url) => {
            let config = config.as_ref().map(ConfigFile::parse).transpose()?;
            let mut variables = aws_variables(config.as_ref());
            variables.extend(endpoint.map(|url| ("AWS_ENDPOINT_URL".into(), Secret::new(url))));
            Location::S3(s3::Object::locate(url, config.as_ref(), variables)?.into())
        }
        None if endpoint.is_some() => return Err(usage("--endpoint goes with s3://BUCKET/PREFIX/")),
        None => Location::File(file),
    };
    let config = config.map(|file| Replacement::Always(file.source()));
    let asked = Restore { backup, identities, bundles, name, config, preview, overrides: preflight.into() };
    Ok(restore::run(&ThisHost, &Terminal::default(), asked).await?)
}
