#!/bin/bash
# No config at all, then the settings that operators reach for in their first week.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

up --bare --workers 0
must "bootstrap.sh needs no config" says "cp1 is set up" on cp1 bootstrap.sh
check "and leaves a cluster that is well" is_well

put cp1 /root/cluster.yaml <<'EOF'
kubernetes:
  apiServer:
    audit: true
    extraArgs: {token-auth-file: /etc/kubernetes/extra/tokens.csv}
  extraFiles:
    tokens.csv: "journey-token,visitor,1000\n"
nodes:
  cp1:
    kubelet: {config: {maxPods: 42}}
EOF
has_room_for() { prints "$1" kubectl get node cp1 -o 'jsonpath={.status.capacity.pods}'; }
must "audit logging, an extra file and one node's kubelet setting apply" apply
check "the sandboxed API server reads the extra file" says visitor \
  on cp1 env KUBECONFIG=/dev/null kubectl --server https://127.0.0.1:6443 --token journey-token \
  --certificate-authority /etc/kubernetes/pki/ca.crt auth whoami
check "and writes its audit log" eventually 10 on cp1 grep -q '"username":"visitor"' /var/log/kube-apiserver/audit.log
check "the kubelet has its setting" eventually 30 has_room_for 42

has_no_service_rules() { on cp1 nft list tables >"$scratch/tables" && exits 1 grep kube-proxy "$scratch/tables"; }
check "kube-proxy has rules" says kube-proxy on cp1 nft list tables
configure kubernetes proxy '{enabled: false}'
must "it is turned off" apply
check "its unit is gone" lacks cp1 /etc/systemd/system/kube-proxy.service
check "and so are its rules" has_no_service_rules
check "a highstate changes nothing" changes_nothing

must "the master's own host is reset" says "was moved to" saltern reset --yes
put cp1 /root/cluster.yaml <<'EOF'
networks: {cni: none}
nodeDefaults:
  dataDirs: {etcd: /var/lib/data/etcd, containerd: /var/lib/data/containerd, kubelet: /var/lib/data/kubelet}
EOF
must "it bootstraps again, leaving the network to another CNI" says "once you have installed a CNI" \
  on cp1 bootstrap.sh --config /root/cluster.yaml
check "with no CNI config of saltern's" lacks cp1 /etc/cni/net.d/10-saltern.conflist
check "and the data where the config says" \
  on cp1 ls -d /var/lib/data/{etcd/member,containerd/io.containerd.content.v1.content,kubelet/pods}
check "a highstate changes nothing" changes_nothing
