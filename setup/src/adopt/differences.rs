//! What adoption changes, found by rendering this node's plan and comparing it with what runs.

use std::collections::{BTreeMap, BTreeSet};

use saltern_master::Renderer;
use saltern_model::{Facts, Plan, Redactor, bundle::Manifest, plan::Content};
use saltern_pillar::{
    config::Config,
    kubeadm::leaves,
    node::{Inputs, placeholder},
    offline,
};
use serde_json::Value;

use super::{
    draft::{Draft, prune},
    survey::{self, Flags, Survey},
};
use crate::Result;

const CONFIGS: [(&str, &str); 3] = [
    ("kubelet", "/var/lib/kubelet/config.yaml"),
    ("kube-proxy", "/etc/kubernetes/kube-proxy.yaml"),
    ("containerd", "/etc/containerd/config.toml"),
];
const UNSET: &str = "not set";

const ALWAYS: [&str; 7] = [
    "containerd and the kubelet restart, from the bundle's programs. No pod does.",
    "etcd, the control plane and kube-proxy become systemd units, each with a user of its own but kube-proxy. Their \
     pods go, and their logs are in the journal.",
    "Each node's certificates are issued again by the same CAs, and admin.conf is replaced. Copies of it go on working.",
    "The CAs' keys move from /etc/kubernetes/pki to the master's store. The CSR API signs with an intermediate.",
    "Each node reaches the API servers through a proxy of its own, and no longer through the endpoint.",
    "Nodes get the labels of their roles, such as node-role.kubernetes.io/worker. They keep all others, and their taints.",
    "The cluster gets saltern's role bindings. Its CNI, CoreDNS and other add-ons stay yours to upgrade.",
];

pub fn list(
    survey: &Survey,
    draft: &Draft,
    config: &Config,
    facts: &Facts,
    bundle: Option<&Manifest>,
) -> Result<Vec<String>> {
    let plan = render(survey, config, facts, bundle)?;
    let mut all = Vec::from(ALWAYS.map(String::from));
    for (project, has) in &survey.versions {
        let given = bundle.and_then(|bundle| bundle.version(project)).filter(|given| given != has);
        all.extend(given.map(|given| format!("{project} goes from {has} to {given}.")));
    }
    all.extend(draft.notes.iter().cloned());
    if draft.encryption.is_none() {
        all.push(
            "Secrets stay unencrypted in etcd, until you run `saltern certs rotate encryption-key`.".into(),
        );
    }
    for (unit, old) in &draft.flags {
        let new = file(&plan, &format!("/etc/systemd/system/{unit}.service")).map(|text| unit_flags(&text));
        let [old, new] = [old.clone(), new.unwrap_or_default()].map(|flags| {
            flags.into_iter().map(|(flag, values)| (format!("--{flag}"), values.join(" "))).collect()
        });
        all.extend(compare(unit, &old, &new));
    }
    for (unit, path) in CONFIGS {
        let (Some(old), Some(text)) = (draft.configs.get(unit), file(&plan, path)) else { continue };
        let new = if unit == "containerd" { toml::from_str(&text).ok() } else { survey::yaml(&text).ok() };
        let [mut old, mut new] = [old.clone(), new.unwrap_or_default()].map(settings);
        // The dump has every default too, and what differed from those has been carried over.
        old.retain(|field, _| unit != "containerd" || new.contains_key(field));
        _ = (old.remove("version"), new.remove("version"));
        all.extend(compare(unit, &old, &new));
    }
    let redactor = Redactor::new(&config.secrets());
    all.iter_mut().for_each(|line| redactor.text(line));
    Ok(all)
}

fn render(survey: &Survey, config: &Config, facts: &Facts, bundle: Option<&Manifest>) -> Result<Plan> {
    let (inventory, name) = (&offline::inventory(config), &survey.name);
    let entry = &inventory.nodes.get(name).cloned().unwrap_or_default();
    let (keys, blocked) = (&placeholder::keys(), &BTreeMap::new());
    let manifest = &bundle.cloned().unwrap_or_else(|| placeholder::manifest(config));
    let renderer = Renderer::new(Default::default(), std::iter::empty());
    Ok(renderer.prepare(Inputs { config, inventory, keys, manifest, name, entry, facts, blocked }).plan()?)
}

fn file(plan: &Plan, path: &str) -> Option<String> {
    match &plan.states.iter().find(|state| state.name == path)?.content {
        Content::File(body) => Some(String::from_utf8_lossy(&body.0).into_owned()),
        _ => None,
    }
}

fn unit_flags(unit: &str) -> Flags {
    let unit = unit.replace("\\\n", " ").replace("%%", "%").replace("$$", "$");
    let words =
        unit.lines().find_map(|line| shlex::split(line.strip_prefix("ExecStart=")?)).unwrap_or_default();
    survey::flags(words.iter().skip(1).map(String::as_str))
}

/// Without what only says that a setting has its default.
fn settings(mut config: Value) -> BTreeMap<String, String> {
    prune(&mut config, &|key, value| match key {
        "flushFrequency" | "verbosity" => *value == 0,
        "infoBufferSize" => *value == "0",
        "healthzBindAddress" => *value == "127.0.0.1",
        "healthzPort" => *value == 10248,
        _ => *value == "",
    });
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    leaves(&config).into_iter().map(|(field, value)| (field, text(value))).collect()
}

fn compare(unit: &str, old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Vec<String> {
    let names: BTreeSet<_> =
        old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    let line = |name: &String| {
        let [old, new] = [old, new].map(|side| side.get(name).map_or(UNSET, String::as_str));
        format!("{unit} {name}: {old} → {new}")
    };
    names.into_iter().map(line).collect()
}
