//! `saltern up`: the whole cluster of a folder, over SSH. Each step looks before it acts, so running it again
//! finishes it.

mod access;
mod check;
mod nodes;
mod plan;
mod progress;
mod survey;

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Instant,
};

use anyhow::{Result, bail};
use futures::future::join_all;
use saltern_api::{About, OperatorName, Proposal, Request, hosts::Overrides};
use saltern_bundle::Bundle;
use saltern_model::{NodeName, bundle::Manifest, paths::BUNDLE_FILE};
use saltern_pillar::config::Config;

use self::plan::{Cluster, Joining, Plan, Situation};
use super::{apply, highstate::How};
use crate::{
    admin,
    config_file::ConfigFile,
    contexts::Contexts,
    display::{progress::step, table},
    folder::Folder,
    output::{self, remark, say, usage},
    preflight::Preflight,
    ssh::{Host, Programs, Ssh},
};

/// Builds the cluster of a folder over SSH, or finishes or extends it; it removes no node
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  saltern up . --test\n  saltern up . --bundle saltern-bundle.tar\n  \
                        saltern up . --restore --identity backup-key.txt")]
pub struct Args {
    /// As `saltern init` writes it, with `ssh` for each node in cluster.yaml
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The binaries and images; give one for each architecture [default: saltern-bundle.tar in DIR, or as bootstrap finds one]
    #[arg(long = "bundle", value_name = "FILE")]
    bundles: Vec<PathBuf>,
    /// The saltern for the hosts; give one for each architecture [default: this one]
    #[arg(long = "binary", value_name = "FILE")]
    binaries: Vec<PathBuf>,
    /// A config file for ssh, in place of ~/.ssh/config
    #[arg(long, short = 'F', value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// The operator to log in as [default: your user name]
    #[arg(long, value_name = "NAME")]
    operator: Option<OperatorName>,
    /// Let a blank machine take over the name of a node that is gone
    #[arg(long)]
    replace: bool,
    /// Bring back a cluster that has lost its masters, from this file or s3:// URL [default: the latest in backup.s3]
    #[arg(long, value_name = "BACKUP")]
    restore: Option<Option<String>>,
    /// The age secret key's file, for an encrypted backup; may be repeated
    #[arg(long = "identity", short, value_name = "FILE", requires = "restore")]
    identities: Vec<PathBuf>,
    /// As for apply
    #[arg(long, value_name = "N")]
    overwrite: Option<u64>,
    /// Check the hosts and say what would be done, but change nothing
    #[arg(long)]
    test: bool,
    /// Agree to what apply would ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    preflight: Preflight,
}

struct Up {
    folder: Folder,
    config: Config,
    /// By architecture.
    bundles: BTreeMap<String, Bundle>,
    operator: OperatorName,
    /// A file, or a URL.
    restore: Option<String>,
    identities: Vec<PathBuf>,
    replaces: bool,
    overwrite: Option<u64>,
    how: How,
    overrides: Overrides,
    /// Those that were reached.
    hosts: BTreeMap<NodeName, Arc<Host>>,
    /// What each host with `ssh` is, or why it was not reached.
    found: BTreeMap<NodeName, Result<saltern_api::hosts::Host, String>>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let began = Instant::now();
    let (config, programs) = (args.ssh_config.clone(), Programs::read(&args.binaries)?);
    let mut up = Up::new(args)?;
    admin::block_on(async {
        let ssh = Ssh { config, operator: up.operator.clone(), programs };
        for (name, host) in survey::connect(&ssh, &up.config).await? {
            let found = host.as_ref().map(|it| it.about.clone()).map_err(|error| format!("{error:#}"));
            up.found.insert(name.clone(), found);
            up.hosts.extend(host.ok().map(|host| (name, host)));
        }
        let succeeded = up.run(began).await;
        join_all(up.hosts.values().map(|host| host.close())).await;
        succeeded.map(output::exit)
    })
}

impl Up {
    async fn run(&mut self, began: Instant) -> Result<bool> {
        let cluster = self.find_cluster().await?;
        let mut plan = step("Check them", self.plan(cluster.as_ref())).await?;
        plan.notes.iter().for_each(|note| remark(format_args!("note: {note}")));
        if self.how.test {
            let is_sound = match &plan.first {
                Some(first) => self.restore.is_none() || self.start_first(first).await,
                None => self.changes().await?.is_empty() || self.apply().await?,
            };
            if is_sound {
                self.describe(&plan);
            }
            return Ok(is_sound);
        }

        let mut has_applied = None;
        let cluster = match (cluster, plan.first.clone()) {
            (Some(cluster), _) => {
                if !self.changes().await?.is_empty() {
                    has_applied = Some(self.apply().await?);
                }
                // It also fails for a node that is off, which keeps no other from joining.
                if has_applied == Some(false) && !self.changes().await?.is_empty() {
                    return Ok(false);
                }
                cluster
            }
            (None, Some(first)) if self.start_first(&first).await => {
                self.go_on_from(&first, &mut plan).await?
            }
            (None, _) => {
                remark("\nMend the cause above, then run the same command again: it goes on from here.");
                return Ok(false);
            }
        };
        self.add_bundles(&plan).await?;
        let failed = self.join_all(&plan, &cluster).await;
        let is_unfinished =
            self.restore.is_none() && admin::ask::<About>(Request::About).await?.is_rolling_out;
        if is_unfinished && failed.is_empty() && (has_applied.is_none() || !plan.joins.is_empty()) {
            has_applied = Some(self.apply().await?);
        }

        say("");
        self.give_access(cluster.about.fingerprint).await?;
        if !failed.is_empty() {
            let how =
                if self.restore.is_some() { "with --replace in place of --restore" } else { "as it was" };
            bail!("{} did not join. Mend the cause above, then run this again {how}", table::list(failed));
        }
        if has_applied != Some(false) {
            say(format_args!("{} is up, after {:.1} s.", self.config.name, began.elapsed().as_secs_f64()));
        }
        Ok(has_applied != Some(false))
    }

    fn new(args: Args) -> Result<Self> {
        let folder = Folder::read(&args.folder)?;
        let config = folder.config().parse()?;
        let usual =
            [args.folder.join(BUNDLE_FILE), saltern_bundle::usual()].into_iter().find(|path| path.exists());
        let mut bundles = BTreeMap::new();
        for path in if args.bundles.is_empty() { Vec::from_iter(usual) } else { args.bundles } {
            let bundle = Bundle::open(&path)?;
            if let Some(other) = bundles.insert(bundle.manifest().arch.clone(), bundle) {
                return Err(usage(format_args!(
                    "two of the bundles are for {}: give one",
                    other.manifest().arch
                )));
            }
        }
        let restore = match (args.restore, &config.backup.s3) {
            (Some(None), Some(s3)) => Some(format!("s3://{}/{}", s3.bucket, s3.prefix)),
            (Some(None), None) => {
                return Err(usage("cluster.yaml has no backup.s3: give --restore the backup's file"));
            }
            (given, _) => given.flatten(),
        };
        let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten().map(|user| user.name);
        let operator = args.operator.or_else(|| env::var("USER").ok().or(user)?.parse().ok());
        Contexts::find()?.check_room(None)?;
        Ok(Self {
            operator: operator
                .ok_or_else(|| usage("your user name cannot be an operator's: give --operator"))?,
            folder,
            config,
            bundles,
            restore,
            identities: args.identities,
            replaces: args.replace,
            overwrite: args.overwrite,
            how: How::new(args.test, args.yes),
            overrides: args.preflight.into(),
            hosts: BTreeMap::new(),
            found: BTreeMap::new(),
        })
    }

    /// Only a context that was named is used: the current one may be any other cluster.
    fn uses_context(&self) -> bool {
        admin::chosen_context().is_some() && self.restore.is_none()
    }

    fn decide(&self, cluster: Option<&Cluster>) -> Plan {
        let Self { config, found: hosts, replaces, .. } = self;
        Situation { config, hosts, cluster, restores: self.restore.is_some(), replaces: *replaces }.decide()
    }

    /// Fails with every problem of every host.
    async fn plan(&self, cluster: Option<&Cluster>) -> Result<Plan> {
        let mut plan = self.decide(cluster);
        let held = if cluster.is_some() { admin::ask(Request::Bundles).await? } else { Vec::new() };
        self.check(&mut plan, cluster, held).await?;
        if plan.problems.is_empty() {
            return Ok(plan);
        }
        plan.problems.sort_by(|(one, _), (other, _)| one.cmp(other));
        let lines = plan
            .problems
            .iter()
            .map(|(whom, problem)| format!("\n- {whom}: {}", problem.replace('\n', "\n  ")));
        bail!("nothing was changed:{}", String::from_iter(lines))
    }

    fn describe(&self, plan: &Plan) {
        let roles = |name| table::list(self.config.roles(name, &plan.default_roles(name)));
        match (&plan.first, &self.restore) {
            (Some(first), Some(source)) => {
                say(format_args!("{first} would restore the cluster from {source}."))
            }
            (Some(first), None) => say(format_args!("{first} would be bootstrapped, as {}.", roles(first))),
            (None, _) if plan.joins.is_empty() => say("No host would join."),
            (None, _) => {}
        }
        for (name, joining) in &plan.joins {
            match joining {
                Joining::New => say(format_args!("{name} would join, as {}.", roles(name))),
                Joining::Replacement => {
                    say(format_args!("{name} would join in place of its former machine."))
                }
                Joining::Again => say(format_args!("{name} would finish joining.")),
            }
        }
    }

    /// From here calls go to the new master. A restored cluster has nodes already, so the rest is decided anew.
    async fn go_on_from(&mut self, first: &NodeName, plan: &mut Plan) -> Result<Cluster> {
        admin::go_through(self.hosts[first].clone(), self.operator.to_string());
        if self.restore.is_none() {
            self.folder.remember();
            return Ok(Cluster { about: admin::ask(Request::About).await?, nodes: BTreeMap::new() });
        }
        let cluster = survey::survey().await?;
        if let Some(Ok(host)) = self.found.get_mut(first) {
            host.enrolled = Some((first.clone(), cluster.about.fingerprint));
        }
        *plan = self.decide(Some(&cluster));
        plan.joins.remove(first);
        for (name, problem) in &plan.problems {
            remark(format_args!("note: {name} is left out, since {}", problem.replace('\n', ". ")));
        }
        if !self.changes().await.is_ok_and(|changes| changes.is_empty()) {
            plan.joins.retain(|_, joining| *joining != Joining::New);
            remark(
                "note: the folder differs from the backup. To apply it, and add any new nodes, run `saltern up` again",
            );
        }
        Ok(cluster)
    }

    async fn proposal(&self) -> Result<Proposal> {
        let trees = Some(apply::with_history(&self.folder, self.overwrite).await?);
        Ok(Proposal { trees, ..self.folder.config().proposal(None)? })
    }

    async fn changes(&self) -> Result<BTreeSet<String>> {
        admin::ask(Request::Changes(self.proposal().await?)).await
    }

    async fn apply(&self) -> Result<bool> {
        let taken = || {
            self.folder.remember();
            Ok(())
        };
        Ok(apply::propose(self.proposal().await?, &self.how, taken).await? == ExitCode::SUCCESS)
    }

    /// Gives the master a bundle for each architecture that is new to it.
    async fn add_bundles(&self, plan: &Plan) -> Result<()> {
        let held: Vec<Manifest> = admin::ask(Request::Bundles).await?;
        let is_needed = |arch: &String| {
            held.iter().all(|it| it.arch != *arch)
                && plan.joins.keys().any(|it| self.hosts[it].about.facts.arch == *arch)
        };
        for (_, bundle) in self.bundles.iter().filter(|(arch, _)| is_needed(arch)) {
            // With the revision in force, which after a restore is not the folder's.
            let text = admin::ask::<About>(Request::About).await?.config.unwrap_or_default();
            let proposal =
                ConfigFile { name: "the config in force".into(), text }.proposal(Some(bundle.path()))?;
            apply::propose(proposal, &self.how, || Ok(())).await?;
        }
        Ok(())
    }
}
