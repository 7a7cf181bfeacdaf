//! containerd's configuration, as fields of `cluster.yaml`.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    draft::{Draft, drop_usual, insert, is_zero, prune, subtract, take},
    kubelet::drop_ins,
    survey::Survey,
};

const CRI: &str = "io.containerd.grpc.v1.cri";
const SYSTEMD_CGROUP: [&str; 7] =
    ["plugins", CRI, "containerd", "runtimes", "runc", "options", "SystemdCgroup"];
const IMAGES: &str = "io.containerd.cri.v1.images";
/// Each with the default that it had before containerd 2.
const CHANGED_IN_2: [(&[&str], bool); 4] = [
    (&["plugins", CRI, "enable_cdi"], false),
    (&["plugins", CRI, "enable_unprivileged_icmp"], false),
    (&["plugins", CRI, "enable_unprivileged_ports"], false),
    (&["plugins", "io.containerd.nri.v1.nri", "disable"], true),
];
const CNI_PLUGINS: &str = "/opt/cni/bin";

pub fn translate(draft: &mut Draft, survey: &Survey) {
    if survey.containerd.config.is_null() {
        return;
    }
    let (mut config, defaults) =
        (version_2(&survey.containerd.config), version_2(&survey.containerd_defaults));
    draft.configs.insert("containerd", config.clone());
    let uses_systemd = take(&mut config, &SYSTEMD_CGROUP).unwrap_or(json!(false));
    let kubelets = draft.get(&["kubernetes", "kubelet", "config", "cgroupDriver"]).clone();
    let is_first_version = survey.versions.get("containerd").is_some_and(|it| it.series().0 < 2);
    if is_first_version && (kubelets == "systemd") != (uses_systemd == true) {
        draft.refuse(format!(
            "its kubelet has the cgroup driver {kubelets} and containerd has SystemdCgroup = {uses_systemd}, so \
             containerd 2 would restart every pod: drain the node, and make them agree"
        ));
    }
    let is_at = |path: &[&str], value| path.iter().fold(&config, |it, key| &it[key]) == &json!(value);
    let kept: Vec<_> = CHANGED_IN_2.into_iter().filter(|(path, value)| is_at(path, *value)).collect();
    let folders = plugin_folders(&mut config, survey);
    if let Some(root) = take(&mut config, &["root"]).filter(|root| root != "/var/lib/containerd") {
        draft.set(&["nodeDefaults", "dataDirs", "containerd"], root);
    }
    // The bundle has its own sandbox image and runc, and what was imported is in the dump.
    let runc = [&SYSTEMD_CGROUP[..6], &["BinaryName"]].concat();
    for path in [&["version"][..], &["imports"], &["plugins", CRI, "sandbox_image"], &runc] {
        take(&mut config, path);
    }
    let mut zeros = config.clone();
    subtract(&mut config, &defaults);
    // A dump has every field of a table that the file only begins, with the zero that stands for its default.
    prune(&mut zeros, &|_, value| !value.is_object() && !is_zero(value));
    subtract(&mut config, &without_set(zeros, &defaults));

    let Value::Object(mut config) = config else { return };
    insert(&mut config, &SYSTEMD_CGROUP, uses_systemd);
    kept.into_iter().for_each(|(path, value)| insert(&mut config, path, json!(value)));
    match &folders[..] {
        [] => {}
        [only] if only == CNI_PLUGINS => {}
        [only] => insert(&mut config, &["plugins", CRI, "cni", "bin_dir"], json!(only)),
        several => {
            insert(&mut config, &["plugins", CRI, "cni", "bin_dir"], Value::Null);
            insert(&mut config, &["plugins", CRI, "cni", "bin_dirs"], json!(several));
        }
    }
    draft.set(&["nodeDefaults", "containerd", "config"], config);

    let mut flags = survey.containerd.flags.clone();
    drop_usual(&mut flags, &[("config", "*"), ("c", "*")]);
    for flag in flags.keys() {
        draft.refuse(format!("containerd has the flag --{flag}: set that in its config.toml instead"));
    }
    proxies(draft, survey);
    drop_ins(draft, "containerd", &survey.containerd.drop_ins);
}

/// `zeros` without the switches and numbers whose default is not zero: there, zero was chosen.
fn without_set(mut zeros: Value, defaults: &Value) -> Value {
    if let Value::Object(map) = &mut zeros {
        map.retain(|key, value| value.is_object() || value.is_string() || defaults[key].is_null());
        map.iter_mut().for_each(|(key, value)| *value = without_set(value.take(), &defaults[key]));
    }
    zeros
}

/// Those that exist, of which distributions have their own.
fn plugin_folders(config: &mut Value, survey: &Survey) -> Vec<String> {
    let [one, several] = ["bin_dir", "bin_dirs"].map(|key| take(config, &["plugins", CRI, "cni", key]));
    let folders: Vec<String> = match one.as_ref().and_then(Value::as_str).filter(|it| !it.is_empty()) {
        Some(one) => vec![one.into()],
        None => several.and_then(|several| serde_json::from_value(several).ok()).unwrap_or_default(),
    };
    folders.into_iter().filter(|folder| survey.files.exists(Path::new(folder))).collect()
}

fn proxies(draft: &mut Draft, survey: &Survey) {
    let environment = &survey.containerd.environment;
    let variable = |name: &str| {
        let set = environment.get(name).or(environment.get(&name.to_lowercase()));
        set.filter(|value| !value.is_empty())
    };
    for (field, name) in [("http", "HTTP_PROXY"), ("https", "HTTPS_PROXY")] {
        variable(name).into_iter().for_each(|url| draft.set(&["proxies", field], url));
    }
    if let Some(list) = variable("NO_PROXY").filter(|_| !draft.get(&["proxies"]).is_null()) {
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        draft.set(&["proxies", "noProxy"], entries.collect::<Vec<_>>());
    }
}

/// saltern writes version 2 of the file. From version 3 on, the CRI's settings are in three plugins.
fn version_2(config: &Value) -> Value {
    let mut config = config.clone();
    let [images, runtime] = ["images", "runtime"]
        .map(|it| take(&mut config, &["plugins", &format!("io.containerd.cri.v1.{it}")]));
    let Value::Object(map) = &mut config else { return config };
    let entries = |plugin: Option<Value>| plugin.and_then(|it| it.as_object().cloned()).unwrap_or_default();
    for (key, mut value) in entries(runtime) {
        let runtimes = value.get_mut("runtimes").and_then(Value::as_object_mut);
        for runtime in runtimes.into_iter().flat_map(|runtimes| runtimes.values_mut()) {
            if let Some(sandboxer) = take(runtime, &["sandboxer"]) {
                runtime["sandbox_mode"] = sandboxer;
            }
        }
        insert(map, &["plugins", CRI, &key], value);
    }
    for (key, mut value) in entries(images) {
        match key.as_str() {
            "pinned_images" => {
                insert(
                    map,
                    &["plugins", CRI, "sandbox_image"],
                    take(&mut value, &["sandbox"]).unwrap_or_default(),
                );
                insert(map, &["plugins", IMAGES, &key], value);
            }
            "use_local_image_pull" | "runtime_platforms" | "concurrent_layer_fetch_buffer" => {
                insert(map, &["plugins", IMAGES, &key], value);
            }
            "snapshotter" | "disable_snapshot_annotations" | "discard_unpacked_layers" => {
                insert(map, &["plugins", CRI, "containerd", &key], value);
            }
            _ => insert(map, &["plugins", CRI, &key], value),
        }
    }
    config
}
