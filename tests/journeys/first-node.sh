#!/bin/bash
# One plain host becomes a cluster, stays one, and gets there even if bootstrap is killed halfway.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"

bootstrap() { on cp1 bootstrap.sh --config /root/cluster.yaml; }

secret_is_encrypted() {
  kubectl create secret generic probe --from-literal password=correct-horse
  etcdctl cp1 get /registry/secrets/default/probe >"$scratch/stored"
  grep -a k8s:enc: "$scratch/stored"
  same 0 "$(grep -ac correct-horse "$scratch/stored")"
  says "$(printf correct-horse | base64)" kubectl get secret probe -o yaml
}

# Any rewrite gives a file a new inode or a new time.
managed_files() {
  on cp1 find /etc/kubernetes /etc/containerd /etc/cni /etc/systemd/system /var/lib/kubelet/config.yaml \
    -type f -printf '%p %i %C@\n' | sort
}

leaves_all_as_it_was() {
  local runs files
  runs=$(unit_runs cp1)
  files=$(managed_files)
  holds kube-apiserver "$runs"
  "$@"
  same "$runs" "$(unit_runs cp1)"
  same "$files" "$(managed_files)"
}

# There is no registry, so only saltern can bring an image back.
image_is_imported_again() {
  on cp1 ctr --namespace k8s.io images remove "$busybox"
  says "$busybox" on cp1 saltern highstate
  says "$busybox" on cp1 ctr --namespace k8s.io images list --quiet 'labels."io.cri-containerd.pinned"==pinned'
}

# The lab's image has no /etc/protocols, like any minimal Debian.
services_outlast_kube_proxy() {
  on cp1 systemctl restart kube-proxy
  eventually 30 on cp1 sh -c 'curl -s 127.0.0.1:10249/metrics | grep "^kubeproxy_sync_proxy_rules_duration_seconds_count.*IPv4.* [1-9]"'
  reaches client web
}

up --workers 0
check "the node is Ready" is_ready cp1
must "a pod starts" serve web cp1
must "a second pod starts" serve client cp1
check "one reaches the other through a Service's DNS name" eventually 30 reaches client web
check "also after kube-proxy has restarted" services_outlast_kube_proxy
check "kubectl logs works" says "web is serving" kubectl logs web
check "kubectl exec works" says web kubectl exec web -- hostname
check "a Secret's value is not readable in etcd" secret_is_encrypted
check "a second bootstrap changes and restarts nothing" leaves_all_as_it_was bootstrap
check "nor does a highstate" leaves_all_as_it_was changes_nothing
check "a deleted image is imported and pinned again" image_is_imported_again

lab stop cp1
lab start cp1
check "after a power cut, pods talk again with no help" eventually 180 reaches client web
check "and the node is Ready" eventually 60 is_ready cp1
check "and nothing is left to repair" changes_nothing

# The master labels the Node, so freezing it holds bootstrap between a live API and the labels.
# The watch runs inside the node, where it is quick enough to catch that moment.
freeze_master_as_the_api_starts() {
  on cp1 timeout 180 sh -c '
    until systemctl is-active kube-apiserver | grep -q ^activ; do sleep 0.02; done
    systemctl kill --kill-whom main --signal STOP saltern-master'
}

no_node_has_a_role() {
  kubectl get nodes -o json >"$scratch/nodes"
  same '' "$(jq '.items[].metadata.labels | keys[] | select(startswith("node-role."))' "$scratch/nodes")"
}

# shellcheck disable=SC2016 # The node's shell expands it.
kill_everything() {
  on cp1 sh -c 'kill -KILL "$(cat /run/bootstrap.pid)"'
  on cp1 systemctl kill --signal KILL saltern-master saltern-agent
}

keys() { on cp1 sha256sum /etc/kubernetes/pki/{ca.crt,sa.key}; }

lab wipe cp1
on cp1 sh -c 'echo $$ >/run/bootstrap.pid; exec bootstrap.sh --config /root/cluster.yaml' &>/dev/null &
must "the master is frozen as the API server starts" freeze_master_as_the_api_starts
must "the API answers" eventually 120 kubectl get --raw /readyz
must "the Node has no role label yet" no_node_has_a_role
keys_before=$(keys)
must "bootstrap, master and agent are killed" kill_everything
wait
must "bootstrap finishes when it is run again" bootstrap
check "with the same CA and keys" same "$keys_before" "$(keys)"
check "the Node has its labels" says cp1 kubectl get nodes -l node-role.kubernetes.io/control-plane -o name
check "and is Ready" is_ready cp1
