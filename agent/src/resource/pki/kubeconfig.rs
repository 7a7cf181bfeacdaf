use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_model::{Changes, action::cluster::PkiKubeconfig};

use super::{Current, Leaf, delete, issued, misowned, owned_by, put, read};
use crate::{
    error::Result,
    host::{Host, WriteAccess},
    resource::{Resource, change},
};

/// Finds the credentials by line, which also works once kubectl or an editor has rewritten the rest.
fn credentials(text: &str) -> Leaf {
    let field = |name: &str| {
        let encoded = text.lines().find_map(|line| line.trim().strip_prefix(name))?;
        String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()
    };
    Leaf {
        certificate: field("client-certificate-data:").unwrap_or_default(),
        key: field("client-key-data:").unwrap_or_default(),
    }
}

fn text(wanted: &PkiKubeconfig, leaf: &Leaf) -> String {
    let [ca, certificate, key] =
        [&wanted.ca, &leaf.certificate, &leaf.key].map(|pem| BASE64_STANDARD.encode(pem));
    let [cluster, server, user] =
        [&wanted.cluster, &wanted.server, &wanted.profile.common_name].map(|text| serde_json::json!(text));
    let server_name = wanted
        .server_name
        .as_ref()
        .map(|name| format!("\n      tls-server-name: {}", serde_json::json!(name)));
    let server_name = server_name.unwrap_or_default();
    format!(
        "\
# Managed by saltern.
apiVersion: v1
kind: Config
current-context: {cluster}
contexts:
  - name: {cluster}
    context: {{cluster: {cluster}, user: {user}}}
clusters:
  - name: {cluster}
    cluster:
      server: {server}{server_name}
      certificate-authority-data: {ca}
users:
  - name: {user}
    user:
      client-certificate-data: {certificate}
      client-key-data: {key}
"
    )
}

impl Resource for Current<PkiKubeconfig> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let wanted = &self.wanted;
        let found = read(&wanted.name);
        let leaf = credentials(&found);
        let mut changes = match leaf.fault(&wanted.profile, &wanted.ca, self.triggered) {
            Some(fault) => issued(fault),
            None if found != text(wanted, &leaf) => {
                change("kubeconfig", "rewritten around the same credentials")
            }
            None => Changes::new(),
        };
        changes.extend(misowned(&wanted.name, owned_by(&wanted.user, 0o600)));
        Ok(changes)
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let wanted = &self.wanted;
        let mut leaf = credentials(&read(&wanted.name));
        if leaf.fault(&wanted.profile, &wanted.ca, self.triggered).is_some() {
            leaf = leaf.renewed(&wanted.profile, writer)?;
        }
        put(writer, &wanted.name, &text(wanted, &leaf), owned_by(&wanted.user, 0o600)).map(|()| found)
    }

    fn remove(&self, _: &Host, _: &WriteAccess) -> Result<Changes> {
        let wanted = &self.wanted;
        delete(&[&wanted.name])
    }
}
