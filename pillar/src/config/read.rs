//! From a file's text to a [`Config`].

use std::time::Duration;

use super::{
    Config, Drift, Fault, Problem, Problems, backup,
    field::{Field, Log},
    foreign, gates, kubernetes, metalk8s, networks, nodes, registries, settings, site, storage, syntax,
    yaml::{self, Kind, Node},
};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, Clone, PartialEq)]
pub struct Parsed {
    pub config: Config,
    /// What the operator should know, though nothing is wrong.
    pub notes: Vec<Problem>,
}

/// Reads a `cluster.yaml` or a MetalK8s `BootstrapConfiguration`. `file_name` is for messages only.
pub fn parse(file_name: &str, text: &str) -> Result<Parsed, Problems> {
    let parsed = with_root(file_name, text, read).map(|(config, notes)| Parsed { config, notes });
    parsed.map_err(|problems| match foreign::recognise(text) {
        Some(fault) => of_whole_file(file_name, 1, fault),
        None => problems,
    })
}

pub fn is_metalk8s(text: &str) -> bool {
    yaml::load(text).is_ok_and(|tree| metalk8s::is_theirs(&tree))
}

fn of_whole_file(file_name: &str, line: usize, Fault { cause, remedy }: Fault) -> Problems {
    Problems(vec![Problem { file: file_name.into(), line, field: String::new(), cause, remedy }])
}

/// What `read` makes of the file, with its notes, unless it finds a problem.
pub fn with_root<T>(
    file_name: &str,
    text: &str,
    read: impl FnOnce(&Field) -> T,
) -> Result<(T, Vec<Problem>), Problems> {
    let mut tree = yaml::load(text).map_err(|(line, fault)| of_whole_file(file_name, line, fault))?;
    let log = Log::new(file_name, text);
    if metalk8s::is_theirs(&tree) {
        tree = metalk8s::translate(&Field::root(&log, &tree));
    }
    let value = read(&Field::root(&log, &tree));
    let [problems, notes] = [log.problems.take(), log.notes.take()].map(|mut found| {
        found.sort_by_key(|problem| problem.line);
        found.dedup();
        found
    });
    if problems.is_empty() { Ok((value, notes)) } else { Err(Problems(problems)) }
}

impl Default for Config {
    fn default() -> Self {
        read(&Field::root(&Log::new("", ""), &Node { line: 1, kind: Kind::Null }))
    }
}

pub(super) fn read(root: &Field) -> Config {
    let [
        api_version,
        kind,
        name,
        kubernetes,
        networks,
        storage,
        api,
        access,
        proxies,
        registries,
        metrics,
        drift,
        backup,
        gates,
        certificates,
        defaults,
        nodes,
    ] = root.section([
        "apiVersion",
        "kind",
        "name",
        "kubernetes",
        "networks",
        "storage",
        "api",
        "access",
        "proxies",
        "registries",
        "metrics",
        "drift",
        "backup",
        "gates",
        "certificates",
        "nodeDefaults",
        "nodes",
    ]);
    api_version.choice(&["saltern/v1"]);
    kind.choice(&["Cluster"]);
    let [interval, repair] = drift.section(["interval", "repair"]);
    let [lifetime] = certificates.section(["lifetime"]);
    let (kubernetes, base) = kubernetes::read(&kubernetes);
    let networks = networks::read(&networks);
    let mut config = Config {
        name: name.parse(syntax::dns_name).unwrap_or_else(|| "saltern".into()),
        kubernetes,
        api: site::api(&api, &networks),
        networks,
        volumes: Default::default(),
        access: site::access(&access),
        proxies: site::proxies(&proxies),
        registries: Default::default(),
        metrics: site::metrics(&metrics),
        drift: Drift {
            interval: interval.parse(|text| syntax::duration(text, SECOND..=7 * DAY)).unwrap_or(10 * MINUTE),
            repair: repair.boolean().unwrap_or(false),
        },
        backup: backup::read(&backup),
        gates: gates::read(&gates),
        certificate_lifetime: lifetime
            .parse(|text| syntax::duration(text, MINUTE..=3653 * DAY))
            .unwrap_or(365 * DAY),
        node_defaults: settings::read(
            defaults.section(["labels", "taints", "kubelet", "containerd", "dataDirs"]),
            &base,
        ),
        nodes: Default::default(),
    };
    if nodes::fit(&nodes, &defaults) {
        nodes::read(&nodes, &mut config);
    }
    config.volumes = storage::read(&storage, &config);
    config.registries = registries::read(&registries, &config);
    config
}
