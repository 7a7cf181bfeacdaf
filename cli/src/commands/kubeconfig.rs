use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::PublicKeyData;
use saltern_api::{Credential, Request, Visitor};
use serde_json::json;

use crate::{
    admin,
    display::table,
    output::{self, Out, remark, say},
};

/// Prints a short-lived kubeconfig for a named user, for use on any machine
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  (umask 077; saltern kubeconfig --user ada --groups ops,dev --ttl 2h >ada.conf)"
)]
pub struct Args {
    /// The name that RBAC and the audit log see
    #[arg(long)]
    user: String,
    /// The user's groups, with commas between them
    #[arg(long, value_delimiter = ',')]
    groups: Vec<String>,
    /// How long it works, from 1m to 7d; it cannot be revoked
    #[arg(long, default_value = "8h", value_parser = humantime::parse_duration)]
    ttl: Duration,
    /// [default: api.name, or else the VIP, or else a control-plane node]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub fn run(Args { user, groups, ttl, server, out }: Args) -> Result<ExitCode> {
    let key = saltern_wire::certificate::new_key()?;
    let public_key = key.subject_public_key_info();
    let visitor = Visitor { user: user.clone(), groups, ttl_seconds: ttl.as_secs(), server, public_key };
    let granted: Credential = admin::block_on(admin::ask(Request::Kubeconfig(visitor)))?;

    let [ca, certificate, key] =
        [granted.ca, granted.certificate, key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
    let mut cluster = json!({"server": granted.server, "certificate-authority-data": ca});
    if let Some(name) = granted.server_name {
        cluster["tls-server-name"] = name.into();
    }
    // Named for both, so that it can be merged with those of other clusters.
    let context = format!("{user}@{}", granted.cluster);
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "contexts": [{"name": context, "context": {"cluster": granted.cluster, "user": context}}],
        "clusters": [{"name": granted.cluster, "cluster": cluster}],
        "users": [{"name": context, "user": {"client-certificate-data": certificate, "client-key-data": key}}],
    });
    match out {
        Out::Json => output::json(&kubeconfig)?,
        Out::Text => say(saltern_states::to_yaml(&kubeconfig)),
    }
    remark(format_args!("This works for {user} until {}.", table::time(granted.not_after)));
    Ok(ExitCode::SUCCESS)
}
