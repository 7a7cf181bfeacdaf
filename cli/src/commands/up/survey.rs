//! Reaching the hosts, and finding the cluster that they may be already.

use std::{
    collections::BTreeMap,
    io::{IsTerminal, stdin},
    sync::Arc,
};

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use saltern_api::{About, Call, Request, Session, Stage, Status, hosts::Order};
use saltern_model::NodeName;
use saltern_pillar::config::Config;

use super::{Up, plan::Cluster};
use crate::{
    admin,
    contexts::Contexts,
    display::progress::step,
    output::{remark, usage},
    ssh::{Host, NeedsTerminal, Ssh},
};

/// sshd on a jump host turns some away once ten are logging in.
const AT_ONCE: usize = 8;

/// Each node that has `ssh`, or why it was not reached.
pub async fn connect(ssh: &Ssh, config: &Config) -> Result<BTreeMap<NodeName, Result<Arc<Host>>>> {
    let listed: BTreeMap<_, _> =
        config.nodes.iter().filter_map(|(name, node)| Some((name, node.ssh.as_ref()?))).collect();
    if listed.is_empty() {
        return Err(usage(
            "no node in cluster.yaml has `ssh`: list each, as in `nodes: {cp1: {ssh: admin@192.0.2.11}}`",
        ));
    }
    let attempts = stream::iter(&listed)
        .map(async |(name, to)| ((*name).clone(), ssh.connect(to, false).await.map(Arc::new)));
    let title = format!("Reach {} host{}", listed.len(), if listed.len() == 1 { "" } else { "s" });
    let mut hosts: BTreeMap<_, _> =
        step(&title, async { Ok(attempts.buffer_unordered(AT_ONCE).collect().await) }).await?;
    // ssh asks its questions on the terminal, so one at a time.
    for (name, host) in &mut hosts {
        if stdin().is_terminal() && host.as_ref().is_err_and(|error| error.is::<NeedsTerminal>()) {
            remark(format_args!("{name}:"));
            *host = ssh.connect(listed[name], true).await.map(Arc::new);
        }
    }
    Ok(hosts)
}

impl Up {
    /// `None` if there is none yet, or its bootstrap or restore is unfinished. Otherwise calls go to it from now on.
    pub async fn find_cluster(&self) -> Result<Option<Cluster>> {
        if self.uses_context() {
            return survey().await.map(Some);
        }
        let call = |request| Order::Call(Call { user: self.operator.to_string(), request }.into());
        let mut silent = None;
        for (name, host) in self.hosts.iter().filter(|(_, host)| host.about.has_store) {
            let about = match host.ask::<About>(&call(Request::About)).await {
                Ok(about) => about,
                Err(error) => {
                    silent = silent.or(host.about.enrolled.is_some().then_some((name, error)));
                    continue;
                }
            };
            match (about.is_restoring, &self.restore) {
                (true, Some(_)) => return Ok(None),
                (true, None) => bail!("a restore on {name} is unfinished: run this again with --restore"),
                _ if about.addresses.is_empty() => return Ok(None),
                _ => {}
            }
            let status: Status = host.ask(&call(Request::Status)).await?;
            if status.nodes.iter().all(|node| node.stage == Stage::Joining) {
                return Ok(None);
            }
            if self.restore.is_some() {
                bail!(
                    "the cluster's master runs on {name}, so nothing is restored. To join the other hosts, leave out \
                     --restore, and add --replace for rebuilt ones. If etcd has lost its quorum, run `saltern restore \
                     --from-member NODE`"
                );
            }
            let leader = status.leader.as_ref().and_then(|leader| self.hosts.get(leader));
            let leader = leader
                .filter(|it| it.about.enrolled.as_ref().is_some_and(|(_, ca)| *ca == about.fingerprint));
            admin::go_through(leader.unwrap_or(host).clone(), self.operator.to_string());
            return Ok(Some(cluster(about, status)));
        }
        match silent {
            Some((name, error)) => bail!("nothing was changed, since on {name} {error:#}"),
            None => self.check_no_namesake().await.map(|()| None),
        }
    }

    /// Blank hosts beside a cluster of the same name were probably meant to join it.
    async fn check_no_namesake(&self) -> Result<()> {
        for (name, context) in Contexts::find()?.all().iter().filter(|(_, it)| it.cluster == self.config.name)
        {
            if self.restore.is_none() && Session::open(&context.addresses(), &context.identity).await.is_ok()
            {
                return Err(usage(format_args!(
                    "a cluster named {} runs already, with its masters on none of these hosts. To add them to it, \
                     pass --context {name}. For a second cluster, change `name` in cluster.yaml",
                    context.cluster
                )));
            }
        }
        Ok(())
    }
}

/// The cluster that calls go to.
pub async fn survey() -> Result<Cluster> {
    Ok(cluster(admin::ask(Request::About).await?, admin::ask(Request::Status).await?))
}

fn cluster(about: About, status: Status) -> Cluster {
    Cluster { about, nodes: status.nodes.into_iter().map(|node| (node.name.clone(), node)).collect() }
}
