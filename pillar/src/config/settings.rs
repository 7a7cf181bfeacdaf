//! What `nodeDefaults` and a single node can both set. Each layer goes over the one before.

use std::{fmt, path::Path};

use serde_json::{Map, Value};

use super::{DataDirs, Fault, NodeSettings, Taint, field::Field, kubernetes, protected, syntax, workable};

/// The fields are `labels`, `taints`, `kubelet`, `containerd` and `dataDirs`.
pub fn read([labels, taints, kubelet, containerd, dirs]: [Field; 5], base: &NodeSettings) -> NodeSettings {
    let mut settings = base.clone();
    read_labels(&labels, &mut settings);
    read_taints(&taints, &mut settings.taints);
    read_kubelet(&kubelet, &mut settings);
    let [config] = containerd.section(["config"]);
    merge(&mut settings.containerd_config, kubernetes::config(&config, protected::CONTAINERD_CONFIG));
    read_data_dirs(&dirs, &mut settings.data_dirs);
    settings
}

pub fn read_kubelet(field: &Field, settings: &mut NodeSettings) {
    let [config, args] = field.section(["config", "extraArgs"]);
    let mut config = kubernetes::config(&config, protected::KUBELET_CONFIG);
    // The kubelet wants these quantities as text, and does not start on `cpu: 1`.
    for key in ["systemReserved", "kubeReserved", "evictionHard", "evictionSoft", "evictionMinimumReclaim"] {
        let quantities = config.get_mut(key).and_then(Value::as_object_mut).into_iter().flatten();
        for (_, value) in quantities.filter(|(_, value)| value.is_number()) {
            *value = value.to_string().into();
        }
    }
    merge(&mut settings.kubelet_config, config);
    settings.kubelet_args.extend(kubernetes::flags(&args, &[protected::KUBELET]));
}

/// Nulls stay: they have yet to remove saltern's own defaults.
fn merge(base: &mut Map<String, Value>, over: Map<String, Value>) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

fn read_labels(field: &Field, settings: &mut NodeSettings) {
    for (key, label) in field.entries() {
        let Some(key) = label.accept(key, syntax::label_key(key)) else { continue };
        protected::check_name(protected::LABELS, &key, &label);
        if let Some(text) = label.text() {
            settings.labels.extend(label.accept(text, syntax::label_value(text)).map(|value| (key, value)));
        } else if key == super::EXCLUDE_FROM_LOAD_BALANCERS {
            settings.labels.remove(&key);
            settings.stays_in_load_balancers = true;
        } else if settings.labels.remove(&key).is_none() {
            label.note("a null removes a default label, and there is none", "write \"\" for an empty label");
        }
    }
}

fn read_taints(field: &Field, taints: &mut Vec<Taint>) {
    for item in field.items() {
        let written = if item.is_map() {
            let [key, value, effect] =
                item.section(["key", "value", "effect"]).map(|part| part.text().unwrap_or_default());
            vec![format!("{key}={value}:{effect}")]
        } else {
            item.words().into_iter().map(|(word, _)| word.to_owned()).collect()
        };
        for text in written {
            let removal = text.strip_suffix('-');
            let Some(taint) = item.accept(&text, taint(removal.unwrap_or(&text))) else { continue };
            taints.retain(|held| (&held.key, &held.effect) != (&taint.key, &taint.effect));
            taints.extend(removal.is_none().then_some(taint));
        }
    }
}

fn taint(text: &str) -> Result<Taint, Fault> {
    let no_effect = || {
        let remedy = "write KEY=VALUE:EFFECT or KEY:EFFECT, with NoSchedule, PreferNoSchedule or NoExecute";
        Fault::new("has no valid effect", remedy)
    };
    let (pair, effect) = text.rsplit_once(':').ok_or_else(no_effect)?;
    let effect =
        syntax::choice(effect, &["NoSchedule", "PreferNoSchedule", "NoExecute"]).map_err(|_| no_effect())?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Ok(Taint {
        key: syntax::label_key(key).map_err(|fault| Fault::new("has no valid key", fault.remedy))?,
        value: syntax::label_value(value).map_err(|fault| Fault::new("has no valid value", fault.remedy))?,
        effect: effect.into(),
    })
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { key, value, effect } = self;
        write!(f, "{key}{}{value}:{effect}", if value.is_empty() { "" } else { "=" })
    }
}

fn read_data_dirs(field: &Field, dirs: &mut DataDirs) {
    let given = field.section(["etcd", "containerd", "kubelet"]);
    let paths = [
        given[0].parse(workable::etcd_data_dir),
        given[1].parse(syntax::data_dir),
        given[2].parse(syntax::data_dir),
    ];
    for (path, dir) in paths.into_iter().zip([&mut dirs.etcd, &mut dirs.containerd, &mut dirs.kubelet]) {
        if let Some(path) = path {
            *dir = path;
        }
    }
    let DataDirs { etcd, containerd, kubelet } = &*dirs;
    for (a, b) in [(etcd, containerd), (etcd, kubelet), (containerd, kubelet)] {
        if !field.is_absent() && (Path::new(a).starts_with(b) || Path::new(b).starts_with(a)) {
            field.fail(format!("{a} and {b} overlap"), "give each a directory of its own, side by side");
        }
    }
}
