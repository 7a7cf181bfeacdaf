//! Settings that cannot work, given how saltern runs a component.

use std::path::Path;

use super::{Component, Fault, Kubernetes, field::Field, kubernetes::EXTRA_DIR, protected, syntax};

/// What `ProtectHome=` and `PrivateTmp=` keep from etcd and the control plane.
const HIDDEN: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];

fn hidden_under(path: &str) -> Option<&'static str> {
    HIDDEN.into_iter().find(|hidden| Path::new(path).starts_with(hidden))
}

pub fn etcd_data_dir(text: &str) -> Result<String, Fault> {
    match hidden_under(text) {
        Some(hidden) => Err(Fault::new(
            format!("is under {hidden}, which etcd's sandbox hides"),
            "choose a directory such as /srv/etcd",
        )),
        None => syntax::data_dir(text),
    }
}

/// `section` is the `kubernetes` that was read.
pub fn check_flags(section: &Field, kubernetes: &Kubernetes) {
    let Kubernetes { api_server, controller_manager, scheduler, etcd, proxy, audit, .. } = kubernetes;
    let args = |component| section.get(component).get("extraArgs");

    let remedy = format!("put the file in kubernetes.extraFiles, and name it under {EXTRA_DIR}");
    check_paths(&args("apiServer"), api_server, &remedy);
    for (name, component) in [("controllerManager", controller_manager), ("scheduler", scheduler)] {
        check_paths(&args(name), component, &remedy);
        if has(component, "bind-address", |address| !matches!(address, "127.0.0.1" | "0.0.0.0" | "::")) {
            args(name).get("bind-address").fail(
                "saltern checks this component's health on 127.0.0.1",
                "write 127.0.0.1, 0.0.0.0 or \"::\"",
            );
        }
    }
    // `-` is the journal.
    if audit.is_none() && has(api_server, "audit-log-path", |path| path != "-") {
        args("apiServer").get("audit-log-path").fail(
            "the API server's sandbox lets it write no file",
            "set kubernetes.apiServer.audit instead, which gives it a log",
        );
    }

    let remedy = "put the file in a directory such as /etc/etcd with a state, readable by the user etcd";
    check_paths(&args("etcd"), etcd, remedy);
    for flag in etcd.extra_args.keys().filter(|flag| has(etcd, flag, |value| value.contains(EXTRA_DIR))) {
        args("etcd").get(flag).fail("etcd cannot read kubernetes.extraFiles", remedy);
    }

    for flag in proxy.extra_args.keys().filter(|flag| protected::remedy(protected::PROXY, flag).is_none()) {
        if !matches!(flag.as_str(), "v" | "vmodule" | "logging-format" | "feature-gates")
            && !flag.starts_with("log-")
        {
            args("proxy").get(flag).fail(
                "kube-proxy ignores this flag, since it has a configuration file",
                "set it in kubernetes.proxy.config",
            );
        }
    }
}

fn has(component: &Component, flag: &str, is_wrong: impl Fn(&str) -> bool) -> bool {
    component.extra_args.get(flag).is_some_and(|values| values.iter().any(|value| is_wrong(value)))
}

fn check_paths(args: &Field, component: &Component, remedy: &str) {
    // The controller manager makes that directory itself, and only a private /tmp lets it.
    for (flag, values) in component.extra_args.iter().filter(|(flag, _)| *flag != "flex-volume-plugin-dir") {
        let mut parts = values.iter().flat_map(|value| value.split([',', '=', ':']));
        if let Some(hidden) = parts.find_map(hidden_under) {
            args.get(flag)
                .fail(format!("it names a file under {hidden}, which the unit's sandbox hides"), remedy);
        }
    }
}
