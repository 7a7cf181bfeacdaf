//! Enforces NetworkPolicy on this node.

mod compile;
mod kernel;
mod objects;
mod ruleset;
mod sandboxes;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use ipnet::IpNet;
use saltern_model::NodeName;
use serde_json::json;
use tokio::sync::Notify;

use self::{
    compile::{Cluster, Local, compile},
    kernel::Kernel,
    objects::{ATTACHED, Namespace, Pod, Policy},
    ruleset::Ruleset,
    sandboxes::{Sandbox, Sandboxes},
};
use crate::{
    Config,
    api::{Api, Filter, Metadata, now},
    error::{Context, LastProblem, Result},
    settings::Settings,
    watch::{Freshness, Watched},
};

/// Present once this node has read the cluster's policies. Until then, an API that refuses to show them is
/// that of a cluster which has yet to be told to enforce them.
const BEGUN: &str = "enforcing";
/// Pods are open for up to this long after something flushes every table.
const LOOK_EVERY: Duration = Duration::from_millis(200);

fn begun() -> std::path::PathBuf {
    Path::new(saltern_agent::addons::STATE).join(BEGUN)
}

/// For a node that is no longer to enforce.
pub fn withdraw() -> Result<()> {
    let _ = fs::remove_file(begun());
    kernel::remove()
}

pub struct Enforcer {
    node: NodeName,
    ranges: Vec<IpNet>,
    sandboxes: Sandboxes,
    kernel: Kernel,
    /// By sandbox. A pod can run on after its object is deleted.
    admitted: BTreeMap<String, Pod>,
    /// When each sandbox's addresses were last sent to the API.
    reported: BTreeMap<String, Instant>,
}

struct Objects {
    policies: Watched<Policy>,
    own_pods: Watched<Pod>,
    /// Each node would otherwise follow all pods for nothing, so only while a policy selects any as peers.
    others: Option<(Watched<Pod>, Watched<Namespace>)>,
    /// Only while the policies cannot be read, which may be because enforcement has been turned off.
    settings: Option<Watched<Settings>>,
}

impl Enforcer {
    /// Pods that run already go on as they are until the policies are known.
    pub fn start(config: &Config) -> Result<Self> {
        let sandboxes = Sandboxes::open().context("follow the pods' sandboxes")?;
        let kernel = Kernel::open(|| Ok(unfiltered(&list(&sandboxes)?, &config.pod_ranges)))?;
        let (node, ranges) = (config.node.clone(), config.pod_ranges.clone());
        Ok(Self { node, ranges, sandboxes, kernel, admitted: BTreeMap::new(), reported: BTreeMap::new() })
    }

    pub async fn run(mut self, api: &Api) -> Result<()> {
        let changed = Arc::new(Notify::new());
        let mut objects = Objects {
            policies: Watched::start(api, Filter::default(), &changed),
            own_pods: Watched::start(api, Filter::field("spec.nodeName", &self.node), &changed),
            others: None,
            settings: None,
        };
        let (mut problem, mut is_due) = (LastProblem::default(), true);
        loop {
            let began = Instant::now();
            if is_due {
                let names_pods = objects.policies.read().all().any(Policy::names_pods);
                let start = || {
                    (
                        Watched::start(api, Filter::default(), &changed),
                        Watched::start(api, Filter::default(), &changed),
                    )
                };
                objects.others = names_pods.then(|| objects.others.take().unwrap_or_else(start));
                let is_cut_off =
                    matches!(objects.policies.read().freshness, Freshness::Forbidden | Freshness::Stale);
                let start = || Watched::start(api, Settings::filter(), &changed);
                objects.settings = is_cut_off.then(|| objects.settings.take().unwrap_or_else(start));
            }
            let done = self
                .kernel
                .repair()
                .and_then(|()| if is_due { self.round(api, &objects, &changed) } else { Ok(()) });
            is_due = !problem.note("NetworkPolicy", done);
            // However busy the cluster, this takes at most half of the time.
            tokio::time::sleep(began.elapsed().min(LOOK_EVERY)).await;
            is_due |= tokio::select! {
                () = changed.notified() => true,
                () = self.sandboxes.changed() => true,
                () = tokio::time::sleep(LOOK_EVERY) => false,
            };
        }
    }

    fn round(&mut self, api: &Api, objects: &Objects, changed: &Arc<Notify>) -> Result<()> {
        let sandboxes = list(&self.sandboxes)?;
        let (policies, own_pods) = (objects.policies.read(), objects.own_pods.read());
        let is_off = objects.settings.iter().any(|it| it.read().all().any(|it| !it.enforces_policy()));
        if is_off || policies.freshness == Freshness::Forbidden && !begun().exists() {
            return self.kernel.load(unfiltered(&sandboxes, &self.ranges));
        }
        let others = objects.others.as_ref().map(|(pods, namespaces)| (pods.read(), namespaces.read()));
        let has_others =
            others.as_ref().is_none_or(|(pods, namespaces)| pods.is_listed() && namespaces.is_listed());
        if !(policies.is_listed() && own_pods.is_listed() && has_others) {
            return Ok(());
        }
        if !begun().exists() {
            fs::write(begun(), "").context(format_args!("write {}", begun().display()))?;
        }

        let known = Known {
            admitted: &self.admitted,
            policies: policies.all().collect(),
            is_current: policies.freshness == Freshness::Current,
        };
        let admit =
            |it: &Sandbox| Some((it.id.clone(), known.admit(it, own_pods.get(&it.namespace, &it.name))?));
        self.admitted = sandboxes.iter().filter_map(admit).collect();
        let locals = sandboxes.iter().filter_map(|it| {
            Some(Local { link: &it.link, addresses: &it.addresses, pod: self.admitted.get(&it.id)? })
        });
        let cluster = Cluster {
            locals: locals.collect(),
            pods: others.iter().flat_map(|(pods, _)| pods.all()).collect(),
            namespaces: others.iter().flat_map(|(_, namespaces)| namespaces.all()).collect(),
            policies: policies.all().collect(),
        };
        self.kernel.load(Ruleset::new(&compile(&cluster), &self.ranges))?;
        if others.is_some() {
            self.report_addresses(api, &sandboxes, changed);
        }
        Ok(())
    }

    /// So that other nodes let a new pod through at once.
    fn report_addresses(&mut self, api: &Api, sandboxes: &[Sandbox], changed: &Arc<Notify>) {
        const AGAIN: Duration = Duration::from_secs(2);
        self.reported.retain(|_, at| at.elapsed() < AGAIN);
        for sandbox in sandboxes {
            // While a pod has two sandboxes, neither is surely its last.
            let is_alone = sandboxes.iter().filter(|other| other.uid == sandbox.uid).count() == 1;
            let is_due = |pod: &&Pod| pod.addresses != sandbox.addresses && !pod.metadata.uid.is_empty();
            let Some(pod) = self.admitted.get(&sandbox.id).filter(is_due).filter(|_| is_alone) else {
                continue;
            };
            if self.reported.contains_key(&sandbox.id) {
                continue;
            }
            self.reported.insert(sandbox.id.clone(), Instant::now());
            let message = Vec::from_iter(sandbox.addresses.iter().map(ToString::to_string)).join(",");
            let condition =
                json!({"type": ATTACHED, "status": "True", "message": message, "lastTransitionTime": now()});
            let (api, pod, changed) = (api.clone(), pod.clone(), changed.clone());
            tokio::spawn(async move {
                if let Err(error) = api.patch(&pod, json!({"status": {"conditions": [condition]}})).await {
                    tracing::debug!("cannot report the addresses of {}: {error}", pod.metadata.name);
                    tokio::time::sleep(AGAIN).await;
                    changed.notify_one();
                }
            });
        }
    }
}

struct Known<'a> {
    admitted: &'a BTreeMap<String, Pod>,
    policies: Vec<&'a Policy>,
    /// Whether no policy can be missing.
    is_current: bool,
}

impl Known<'_> {
    /// The pod by which a sandbox is filtered. `None`: it stays without a network, as its policies are not known.
    fn admit(&self, sandbox: &Sandbox, of_that_name: Option<&Pod>) -> Option<Pod> {
        let is_its = |pod: &&Pod| {
            pod.metadata.uid == sandbox.uid
                || pod.metadata.annotations.static_pod.as_deref() == Some(&sandbox.uid)
        };
        let (now, before) = (of_that_name.filter(is_its), self.admitted.values().find(is_its));
        if !self.is_current && before.is_none() && !self.admitted.contains_key(&sandbox.id) {
            return None;
        }
        // Its labels matter only to the policies of its own namespace.
        let is_open =
            self.policies.iter().all(|it| it.metadata.namespace != sandbox.namespace || !it.restricts());
        let nameless = || Pod {
            metadata: Metadata { namespace: sandbox.namespace.clone(), ..Metadata::default() },
            ..Pod::default()
        };
        now.or(before).cloned().or_else(|| is_open.then(nameless))
    }
}

fn list(sandboxes: &Sandboxes) -> Result<Vec<Sandbox>> {
    sandboxes.list().context("list the pods' sandboxes")
}

fn unfiltered(sandboxes: &[Sandbox], ranges: &[IpNet]) -> Ruleset {
    let pod = Pod::default();
    let locals = sandboxes.iter().map(|it| Local { link: &it.link, addresses: &it.addresses, pod: &pod });
    Ruleset::new(&compile(&Cluster { locals: locals.collect(), ..Cluster::default() }), ranges)
}
