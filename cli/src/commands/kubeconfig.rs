use std::{env, fs, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::PublicKeyData;
use saltern_api::{Credential, Request, Visitor};
use serde_json::{Value, json};

use crate::{
    admin,
    display::table,
    output::{self, Out, remark, say},
    private_file,
};

const ADMINISTRATORS: &str = "system:masters";
const TTL: Duration = Duration::from_secs(8 * 3600);

/// Prints or saves a short-lived kubeconfig, for use on any machine
#[derive(clap::Args, Default)]
#[command(after_help = "Examples:\n  saltern kubeconfig --save\n  \
                        (umask 077; saltern kubeconfig --user ada --groups ops,dev --ttl 2h >ada.conf)")]
pub struct Args {
    /// The name that RBAC and the audit log see [default: yours, as an administrator]
    #[arg(long)]
    user: Option<String>,
    /// The user's groups, with commas between them
    #[arg(long, value_delimiter = ',', requires = "user")]
    groups: Vec<String>,
    /// How long it works, from 1m to 7d; it cannot be revoked [default: 8h]
    #[arg(long, value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    /// [default: api.endpoint, or else api.name, the VIP or a control-plane node]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// Write it to a file of its own in ~/.kube, and to ~/.kube/config unless that holds anything else
    #[arg(long, conflicts_with = "out")]
    save: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub struct Kubeconfig {
    document: Value,
    cluster: String,
    user: String,
    not_after: i64,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let kubeconfig = admin::block_on(Kubeconfig::get(&args))?;
    match args.out {
        _ if args.save => {
            kubeconfig.save(admin::remote()?.map_or(&kubeconfig.cluster, |remote| &remote.name))?;
            return Ok(ExitCode::SUCCESS);
        }
        Out::Json => output::json(&kubeconfig.document)?,
        Out::Text => say(saltern_states::to_yaml(&kubeconfig.document)),
    }
    remark(format_args!("This works for {} until {}.", kubeconfig.user, table::time(kubeconfig.not_after)));
    Ok(ExitCode::SUCCESS)
}

impl Kubeconfig {
    pub async fn get(args: &Args) -> Result<Self> {
        let (user, groups) = match &args.user {
            Some(user) => (user.clone(), args.groups.clone()),
            None => (admin::user()?, vec![ADMINISTRATORS.into()]),
        };
        let key = saltern_wire::certificate::new_key()?;
        let visitor = Visitor {
            user: user.clone(),
            groups,
            ttl_seconds: args.ttl.unwrap_or(TTL).as_secs(),
            server: args.server.clone(),
            public_key: key.subject_public_key_info(),
        };
        let granted: Credential = admin::ask(Request::Kubeconfig(visitor)).await?;
        let [ca, certificate, key] =
            [granted.ca, granted.certificate, key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
        let mut cluster = json!({"server": granted.server, "certificate-authority-data": ca});
        if let Some(name) = granted.server_name {
            cluster["tls-server-name"] = name.into();
        }
        // Named for both, so that it can be merged with those of other clusters.
        let context = format!("{user}@{}", granted.cluster);
        let document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": context,
            "contexts": [{"name": context, "context": {"cluster": granted.cluster, "user": context}}],
            "clusters": [{"name": granted.cluster, "cluster": cluster}],
            "users": [{"name": context, "user": {"client-certificate-data": certificate, "client-key-data": key}}],
        });
        Ok(Self { document, cluster: granted.cluster, user, not_after: granted.not_after })
    }

    /// `name` is the context's.
    pub fn save(&self, name: &str) -> Result<()> {
        let folder = env::home_dir().context("this user has no home for .kube: set HOME")?.join(".kube");
        let file = save_in(folder, name, &(saltern_states::to_yaml(&self.document) + "\n"))?;
        let is_default = file.ends_with("config") && env::var_os("KUBECONFIG").is_none_or(|it| it.is_empty());
        if !is_default {
            say(format_args!(
                "For kubectl: export KUBECONFIG={}",
                shlex::try_quote(&file.to_string_lossy())?
            ));
        }
        say(format_args!(
            "{} works for {} until {}. `saltern kubeconfig --save` renews it.",
            file.display(),
            self.user,
            table::time(self.not_after)
        ));
        Ok(())
    }
}

/// Gives the file to use. `config` is written only if it is absent, or is what was saved last.
fn save_in(folder: PathBuf, name: &str, text: &str) -> Result<PathBuf> {
    let (own, shared) = (folder.join(format!("saltern-{name}.conf")), folder.join("config"));
    let is_free = match shared.symlink_metadata() {
        Ok(found) => {
            found.is_file() && fs::read(&own).is_ok_and(|last| fs::read(&shared).is_ok_and(|it| it == last))
        }
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    };
    private_file::write(&own, text.as_bytes())?;
    if is_free { private_file::write(&shared, text.as_bytes()).map(|()| shared) } else { Ok(own) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_file_is_renewed_only_while_it_holds_nothing_else() {
        let home = tempfile::tempdir().unwrap();
        let (folder, shared) = (home.path().join(".kube"), home.path().join(".kube/config"));
        let save =
            |name, text| (save_in(folder.clone(), name, text).unwrap(), fs::read_to_string(&shared).unwrap());
        assert_eq!(save("demo", "1"), (shared.clone(), "1".into()));
        assert_eq!(save("demo", "2"), (shared.clone(), "2".into()));
        assert_eq!(save("other", "3"), (folder.join("saltern-other.conf"), "2".into()));
        fs::write(&shared, "2, and more").unwrap();
        assert_eq!(save("demo", "4"), (folder.join("saltern-demo.conf"), "2, and more".into()));
    }
}
