//! The packages whose upgrade or removal would stop or replace what saltern now runs.

use std::collections::BTreeSet;

use saltern_agent::process::Tools;

/// A package of each restarts its unit, or takes away a program that running containers go on calling.
const PROGRAMS: [&str; 7] = [
    "/usr/bin/containerd",
    "/usr/bin/kubeadm",
    "/usr/bin/kubectl",
    "/usr/bin/kubelet",
    "/usr/bin/runc",
    "/usr/sbin/runc",
    "/opt/cni/bin/loopback",
];

pub fn advice() -> String {
    let managers: [(&str, &[&str], &str); 2] = [
        ("dpkg-query", &["--search"], "apt-mark hold"),
        ("rpm", &["--query", "--queryformat=%{NAME}", "--file"], "dnf versionlock add"),
    ];
    for (program, query, hold) in managers {
        let owner = |path: &&str| {
            let said = Tools::default().run(program, query.iter().chain([path])).ok()?;
            said.split(':').next().map(str::to_owned)
        };
        let names = Vec::from_iter(PROGRAMS.iter().filter_map(owner).collect::<BTreeSet<_>>());
        if !names.is_empty() {
            return format!(
                "Hold kubeadm's packages. An upgrade or a removal would restart or stop the units that saltern now runs:\n  \
                 {hold} {}",
                names.join(" ")
            );
        }
    }
    "No package owns kubeadm's programs here. Leave containerd's and runc in place until this node has rebooted.".into()
}
