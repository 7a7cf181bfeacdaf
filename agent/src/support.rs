//! A node's part of `saltern support`. It takes no lock, since a run that hangs may be the trouble.

use std::{collections::BTreeMap, time::Duration};

use saltern_model::Redactor;
use serde::Serialize;

use crate::{
    facts,
    home::{Home, Kept},
    process::{self, Tools},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const UNITS: [&str; 13] = [
    "saltern-master",
    "saltern-agent",
    "saltern-proxy",
    "saltern-addons",
    "saltern-firewall",
    "saltern-pods",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "containerd",
    "kubelet",
    "kube-proxy",
];
const COMMANDS: [(&str, &[&str]); 5] = [
    (
        "system",
        &[
            "saltern --version",
            "uname -a",
            "cat /etc/os-release /proc/uptime /proc/loadavg /proc/meminfo /proc/swaps",
            "date -u",
            "df -hl",
            "df -il",
        ],
    ),
    (
        "units",
        &[
            "systemctl --version",
            "systemctl --no-pager --failed",
            "systemctl --no-pager --all list-units saltern* kube* etcd* containerd*",
        ],
    ),
    (
        "network",
        &[
            "ip address",
            "ip -4 route show table all",
            "ip -6 route show table all",
            "ss -lntup",
            "cat /etc/resolv.conf /etc/hosts",
        ],
    ),
    ("nftables", &["nft --version", "nft list ruleset"]),
    (
        "runtime",
        &["ctr version", "ctr --namespace k8s.io images list --quiet", "ctr --namespace k8s.io tasks list"],
    ),
];

/// Text by relative path, with the secrets of the node's plan masked.
pub fn collect(home: &Home, since_seconds: u64) -> BTreeMap<String, String> {
    let mut files = BTreeMap::from([("facts.json".to_owned(), pretty(&facts::gather()))]);
    for (topic, commands) in COMMANDS {
        files.insert(format!("{topic}.txt"), commands.iter().map(|command| transcript(command)).collect());
    }
    let since = format!("--since=@{}", saltern_wire::now().saturating_sub_unsigned(since_seconds).max(0));
    let units = UNITS.iter().map(|unit| (*unit, format!("--unit={unit}")));
    for (name, filter) in units.chain([("kernel", "_TRANSPORT=kernel".into())]) {
        let log = output(&format!(
            "journalctl --no-pager --quiet --utc --output=short-iso --lines=2000 {since} {filter}"
        ));
        files.extend((!log.is_empty()).then(|| (format!("logs/{name}.log"), log)));
    }
    match home.read::<Kept>() {
        Ok(Some(Kept { generation, plan })) => {
            let redactor = Redactor::new(&plan.private_values());
            files.values_mut().for_each(|text| redactor.text(text));
            files.insert("plan.json".into(), pretty(&Kept { generation, plan: plan.for_strangers() }));
        }
        Ok(None) => {}
        Err(failure) => drop(files.insert("plan.txt".into(), failure.to_string())),
    }
    files
}

fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap_or_else(|error| error.to_string())
}

fn transcript(command: &str) -> String {
    format!("$ {command}\n{}\n\n", output(command))
}

/// All that a command said, or why it said nothing. No shell reads it.
fn output(command: &str) -> String {
    let mut words = command.split(' ');
    let program = Tools::default().command(words.next().unwrap_or_default());
    match program.and_then(|mut program| process::capture(program.args(words), None, Some(TIMEOUT))) {
        Ok(said) if said.timed_out => format!("{}\n(it hung, and was killed)", said.stdout),
        Ok(said) => [said.stdout, said.stderr].join("\n").trim().to_owned(),
        Err(failure) => format!("({failure})"),
    }
}
