//! Making nodes of the hosts.

use std::path::{Path, PathBuf};

use anyhow::Result;
use futures::{StreamExt, stream};
use saltern_api::{
    Proposal, Request, Terms,
    hosts::{Order, Restoring},
};
use saltern_model::{NodeName, Secret};
use saltern_wire::{Token, job::Status};

use super::{
    Up,
    plan::{Cluster, Joining, Plan},
    progress::{Line, Lines},
};
use crate::{admin, commands::restore::aws_variables};

const AT_ONCE: usize = 32;
/// It is used within seconds of being made.
const TOKEN_SECONDS: i64 = 600;

impl Up {
    /// Bootstraps the first node, or restores the cluster on it. Says whether that succeeded.
    pub async fn start_first(&self, name: &NodeName) -> bool {
        let (host, overrides) = (&self.hosts[name], self.overrides.clone());
        let work = async |line: &mut Line| {
            let mut send = async |path: &Path| {
                line.set(Status::Running, format!("Send {}", path.display()));
                host.upload(path).await
            };
            let mut bundle = None;
            if let Some(given) = self.bundles.get(&host.about.facts.arch) {
                bundle = Some(send(given.path()).await?);
            }
            let order = match &self.restore {
                None => {
                    let trees = Some(self.folder.trees(&[], None));
                    let proposal = Proposal { trees, bundle, ..self.folder.config().proposal(None)? };
                    Order::Bootstrap { name: name.clone(), proposal, overrides }
                }
                Some(source) => {
                    let mut identities: Vec<PathBuf> = Vec::new();
                    for file in &self.identities {
                        identities.push(send(file).await?);
                    }
                    let source = match source.starts_with("s3://") {
                        true => source.clone(),
                        false => send(source.as_ref()).await?.display().to_string(),
                    };
                    let config = Secret::new(&self.folder.contents.text);
                    let backup = Restoring {
                        source,
                        identities,
                        config,
                        variables: aws_variables(Some(&self.config)),
                        preview: self.how.test,
                    };
                    Order::Restore {
                        name: name.clone(),
                        backup,
                        bundles: bundle.into_iter().collect(),
                        overrides,
                    }
                }
            };
            line.follow(host, &order).await
        };
        let what = match (&self.restore, self.how.test) {
            (None, _) => "bootstrap",
            (Some(_), false) => "restore",
            (Some(_), true) => "check the backup",
        };
        Lines::default().show(name, what, work).await
    }

    /// Gives those that failed.
    pub async fn join_all(&self, plan: &Plan, cluster: &Cluster) -> Vec<NodeName> {
        let lines = Lines::default();
        let join = async |(name, joining): (&NodeName, &Joining)| {
            let work = async |line: &mut Line| self.join(plan, cluster, name, *joining, line).await;
            (!lines.show(name, "join", work).await).then(|| name.clone())
        };
        let ended: Vec<_> = stream::iter(&plan.joins).map(join).buffer_unordered(AT_ONCE).collect().await;
        ended.into_iter().flatten().collect()
    }

    async fn join(
        &self,
        plan: &Plan,
        cluster: &Cluster,
        name: &NodeName,
        joining: Joining,
        line: &mut Line<'_>,
    ) -> Result<()> {
        let mut token = None;
        if joining != Joining::Again {
            let terms = Terms {
                roles: self.config.roles(name, &plan.default_roles(name)).clone(),
                name: Some(name.clone()),
                expires_at: admin::now().await? + TOKEN_SECONDS,
                uses_left: 1,
                replace: joining == Joining::Replacement,
            };
            token = Some(admin::ask::<String>(Request::CreateToken(terms)).await?.parse::<Token>()?);
        }
        let order = Order::Join {
            name: name.clone(),
            masters: cluster.about.addresses.clone(),
            ca: cluster.about.fingerprint,
            proof: token.as_ref().map(Token::proof),
            overrides: self.overrides.clone(),
        };
        let joined = line.follow(&self.hosts[name], &order).await;
        if let Some(token) = token.filter(|_| joined.is_err()) {
            // It would expire in any case.
            let _ = admin::ask::<()>(Request::RevokeToken(token.id)).await;
        }
        joined
    }
}
