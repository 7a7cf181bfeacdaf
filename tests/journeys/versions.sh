#!/bin/bash
# A wrong setting or an unsafe bundle is refused before any node is touched, and a version's end is told.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

# Usage: other_bundle JQ-FILTER. Makes /root/other.tar: the lab's bundle, with its manifest changed.
other_bundle() {
  mkdir -p "$scratch/bundle"
  tar xf "$bundle" -C "$scratch/bundle"
  tar xOf "$bundle" manifest.json | jq "$1" >"$scratch/bundle/manifest.json"
  tar cf "$scratch/other.tar" -C "$scratch/bundle" manifest.json blobs
  lab copy cp1 "$scratch/other.tar" /root/other.tar
}
# Usage: wrong TEXT LINE. With that line in the section `kubernetes`, `check` and `apply` refuse and say so.
wrong() {
  on cp1 sed "s|^kubernetes:|&\n  $2|" /root/cluster.yaml | put cp1 /root/wrong.yaml
  refuses "$1" saltern check /root/wrong.yaml && refuses "$1" saltern apply /root/wrong.yaml
}
bootstrap_with() { on cp1 bootstrap.sh --config /root/cluster.yaml --bundle "$1"; }

up --bare --workers 0 --kubernetes 1.33.4
bundle=$(lab bundle --kubernetes 1.33.4)
next=$(lab bundle)
put cp1 /etc/sudoers <<<'Defaults    secure_path = /sbin:/bin:/usr/sbin:/usr/bin'

put cp1 /root/wrong.yaml <<<'kubernetes: {kubelet: {config: {maxPod: 200}}, etcd: {extraArgs: {quota-backend-byte: 1}}}'
check "bootstrap refuses a misspelt field" refuses "did you mean maxPods?" on cp1 bootstrap.sh --config /root/wrong.yaml
check "and a misspelt flag" refuses "did you mean quota-backend-bytes?" on cp1 bootstrap.sh --config /root/wrong.yaml
other_bundle '.versions.cni = "1.8.0"'
check "and old CNI plugins" refuses "1.9.1 or later" bootstrap_with /root/other.tar
check "before it has changed the host" lacks cp1 /var/lib/saltern

# No package has crictl, so ctr stands in for it: this shows only that it is installed.
other_bundle '.versions.crictl = "1.33.0" | .binaries.crictl = .binaries.ctr'
# Kubernetes 1.34 has dropped this gate.
configure kubernetes scheduler '{extraArgs: {feature-gates: DevicePluginCDIDevices=true, v: 1}}'
must "right settings bootstrap" bootstrap_with /root/other.tar
check "crictl is on the PATH, with its config" on cp1 sh -c 'crictl --version && grep containerd.sock /etc/crictl.yaml'
check "saltern is on sudo's secure_path" on cp1 env PATH=/sbin:/bin:/usr/sbin:/usr/bin saltern --version
check "status tells of the version's end" says "1.33 is past its end of life" saltern status

check "a flag is refused by name" wrong "did you mean max-requests-inflight?" 'apiServer: {extraArgs: {max-request-inflight: 9}}'
check "so is a value of the wrong type" wrong "write a duration" 'controllerManager: {extraArgs: {node-monitor-period: 5}}'
check "and an admission plugin" wrong "did you mean AlwaysPullImages?" 'apiServer: {extraArgs: {enable-admission-plugins: AlwaysPullImage}}'
check "and a feature gate" wrong "did you mean NodeSwap?" 'apiServer: {extraArgs: {feature-gates: NodeSwop=true}}'
check "none became a revision" prints 1 eval 'saltern config list --out json | jq length'

lab copy cp1 "$next" /root/other.tar
check "an upgrade's preview names a gate that the new version lacks" \
  refuses "kube-scheduler 1.34.3 has no feature gate DevicePluginCDIDevices" saltern upgrade --bundle /root/other.tar --test
configure kubernetes scheduler '{extraArgs: {v: 1}}'
must "the gate is taken out" apply
check "and the preview passes" saltern upgrade --bundle /root/other.tar --test
other_bundle '.versions.cni = "1.8.0"'
check "an upgrade to old CNI plugins is refused" refuses "1.9.1 or later" saltern upgrade --bundle /root/other.tar --test
check "a highstate changes nothing" changes_nothing

must "the host is reset" saltern reset --yes
check "which takes the link and crictl back" on cp1 sh -c '! ls -d /usr/sbin/saltern /etc/crictl.yaml /usr/local/bin/crictl 2>/dev/null | grep .'
