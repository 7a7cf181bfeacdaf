use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_model::{Changes, action::cluster::PkiKubeconfig};

use super::{Leaf, delete, issued, misowned, owned_by, put, read};
use crate::{
    host::{Hands, Host},
    resource::{Resource, Result, change},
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
      server: {server}
      certificate-authority-data: {ca}
users:
  - name: {user}
    user:
      client-certificate-data: {certificate}
      client-key-data: {key}
"
    )
}

impl Resource for PkiKubeconfig {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let found = read(&self.name);
        let leaf = credentials(&found);
        let mut changes = match leaf.fault(&self.profile, &self.ca) {
            Some(fault) => issued(fault),
            None if found != text(self, &leaf) => {
                change("kubeconfig", "rewritten around the same credentials")
            }
            None => Changes::new(),
        };
        changes.extend(misowned(&self.name, owned_by(&self.user, 0o600)));
        Ok(changes)
    }

    fn apply(&self, _: &Host, hands: &Hands, found: Changes) -> Result<Changes> {
        let mut leaf = credentials(&read(&self.name));
        if leaf.fault(&self.profile, &self.ca).is_some() {
            leaf = leaf.renewed(&self.profile, hands)?;
        }
        put(hands, &self.name, &text(self, &leaf), owned_by(&self.user, 0o600)).map(|()| found)
    }

    fn remove(&self, _: &Host, _: &Hands) -> Result<Changes> {
        delete(&[&self.name])
    }
}
