#!/bin/bash
# Clusters that the real kubeadm made are adopted while they serve.
# Usage: adopt.sh [PART...], out of: single three
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/traffic.bash
source "$(dirname "$0")/traffic.bash"

manifests=/etc/kubernetes/manifests

adopt() { on "$1" saltern join "$(saltern token create)" --adopt "${@:2}"; }

# Every container but those that saltern replaces, by its id.
containers() {
  kubectl get pods --all-namespaces --selector 'tier!=control-plane,k8s-app!=kube-proxy' -o json | jq -r '.items[] |
    select(.metadata.name | startswith("saltern-") | not) |
    "\(.metadata.name) \(.status.podIP) \(.status.containerStatuses[] | "\(.containerID) \(.restartCount) \(.state | keys)")"'
}

# What must outlast an adoption. Only labels of roles may be added.
cluster_facts() {
  kubectl get nodes -o json | jq -c '.items[] | [.metadata.name, .metadata.uid, .spec.podCIDRs, .spec.taints,
    (.metadata.labels | with_entries(select(.key | test("^(node-role.kubernetes.io|saltern.io)/") | not)))]'
  kubectl --namespace kube-system get deployment coredns -o 'jsonpath={.metadata.generation}{"\n"}'
  on cp1 sha256sum /etc/kubernetes/pki/sa.key /etc/cni/net.d/10-pods.conflist
  containers
}

# Usage: files_of NODE
files_of() {
  on "$1" sh -c 'find /etc/kubernetes /etc/containerd /var/lib/kubelet/config.yaml /etc/systemd/system/kube* \
    /etc/systemd/system/etcd* /etc/systemd/system/saltern* -type f -exec sha256sum {} + 2>/dev/null | sort'
}

static_pods() { kubectl get pods --namespace kube-system --selector tier=control-plane -o name | wc -l; }
proxy_pods() {
  kubectl get pods --namespace kube-system --selector k8s-app=kube-proxy --field-selector status.phase=Running \
    -o 'jsonpath={range .items[*]}{.spec.nodeName}{"\n"}{end}' | sort | xargs
}

put_to_use() {
  kubectl wait --for condition=Ready --timeout 120s nodes --all
  kubectl --namespace kube-system rollout status --timeout 120s deployment/coredns
  kubectl label node w1 rack=a1
  kubectl create secret generic early --from-literal word=early
  serve web w1
  serve client cp1
  eventually 60 reaches client web
  kubectl create token default --duration 2h >"$scratch/token"
  on cp1 cp /etc/kubernetes/admin.conf /root/kubeadm.conf
}

old_credentials_work() {
  on cp1 kubectl --kubeconfig /root/kubeadm.conf get secret early -o yaml | grep "$(printf early | base64)"
  says system:serviceaccount:default:default on cp1 kubectl auth whoami --kubeconfig /dev/null \
    --server "https://$(lab address cp1):6443" --certificate-authority /etc/kubernetes/pki/ca.crt --token "$(<"$scratch/token")"
}

# Usage: is_kubeadms NODE FILES NODES-WITH-A-KUBE-PROXY-POD
is_kubeadms() {
  same "$2" "$(files_of "$1")"
  lacks "$1" /var/lib/saltern/agent /var/lib/saltern/master
  prints /usr/bin/kubelet on "$1" readlink "/proc/$(on "$1" pgrep -x kubelet)/exe"
  eventually 60 prints "$3" proxy_pods
  eventually 60 same_facts
  eventually 30 reaches client web
}

same_facts() { same "$facts" "$(cluster_facts)"; }

# Usage: killed_at_each_step NODE COMMAND... Every process of saltern dies soon after each step that is new,
# on that node and on the master, until a run gets to its end.
killed_at_each_step() {
  local line step seen=$'\n' kills=0
  while ((kills < 40)); do
    while read -r line; do
      echo "$line"
      [[ $line != *'is adopted, after'* ]] || { echo "killed $kills times" && ((kills > 3)) && return; }
      step=$(sed -n 's/^✓ *[0-9.]* s  //p' <<<"$line")
      [[ -n $step && $seen != *$'\n'"$step"$'\n'* ]] || continue
      seen+=$step$'\n'
      sleep "0.$((RANDOM % 10))"
      on "$1" pkill --signal KILL --full '^[^ ]*saltern (adopt|join|agent|master)( |$)' || true
      [[ $1 == cp1 ]] || on cp1 systemctl kill --signal KILL saltern-master
      kills=$((kills + 1))
      continue 2
    done < <("${@:2}" 2>&1)
    return 1
  done
  return 1
}

# Usage: fail_unit NODE UNIT. It will not start, until the node reboots or `mend_unit` is called.
fail_unit() { printf '[Service]\nExecStartPre=/bin/false\n' | put "$1" "/run/systemd/system/$2.service.d/fail.conf"; }
mend_unit() { on "$1" sh -c "rm -r /run/systemd/system/$2.service.d && systemctl daemon-reload"; }

foreign_volume_is_refused() {
  on cp1 cp $manifests/kube-scheduler.yaml /root/
  on cp1 sed -i -e '/^    volumeMounts:/a\    - {name: plugins, mountPath: /plugins}' \
    -e '/^  volumes:/a\  - {name: plugins, hostPath: {path: /opt}}' $manifests/kube-scheduler.yaml
  refuses "unknown volume, plugins at /plugins" saltern adopt --yes
  on cp1 cp /root/kube-scheduler.yaml $manifests/
}

part_single() {
  local cp1_files w1_files token
  up --kubeadm --workers 1
  must "kubeadm's cluster serves" put_to_use
  facts=$(cluster_facts) cp1_files=$(files_of cp1) w1_files=$(files_of w1)

  check "a worker is told where to begin" refuses "on a control-plane node" on w1 saltern adopt --test
  check "bootstrap points to adopt" refuses "saltern adopt" on cp1 saltern bootstrap
  check "an unknown volume is refused by name" foreign_volume_is_refused
  check "a preview gives the config and the differences" says "cni: none" saltern adopt --test
  check "none of that changed anything" is_kubeadms cp1 "$cp1_files" 'cp1 w1'

  fail_unit cp1 kube-scheduler
  check "a node whose scheduler fails is put back" refuses "was put back as kubeadm had it" saltern adopt --yes
  must "as it was, with no pod restarted" is_kubeadms cp1 "$cp1_files" 'cp1 w1'
  mend_unit cp1 kube-scheduler

  must "an adoption that is killed at each step is finished" killed_at_each_step cp1 saltern adopt --yes
  check "status says what is left" says "kubeadm still has w1" eval 'saltern status || true'
  check "the half adopted cluster serves" eventually 30 reaches client web
  check "a highstate changes nothing" changes_nothing
  check "a rotation waits" refuses w1 saltern certs rotate encryption-key

  token=$(saltern token create)
  check "a plain join points to --adopt" refuses --adopt on w1 saltern join "$token"
  on w1 sh -c 'echo KUBELET_EXTRA_ARGS=--max-pods=77 >/etc/default/kubelet && systemctl restart kubelet'
  check "a node's own setting is not dropped in silence" refuses "max-pods" on w1 saltern join "$token" --adopt
  on w1 sh -c 'rm /etc/default/kubelet && systemctl restart kubelet'
  adopt w1 &>"$scratch/abandoned" &
  eventually 120 on w1 systemctl is-active --quiet kube-proxy
  check "so it does halfway" refuses "add --adopt" on w1 saltern join "$token"
  check "reset undoes an adoption that is under way" says "kubeadm's again" on w1 saltern reset --yes
  wait $! || true
  must "as it was, with no pod restarted" is_kubeadms w1 "$w1_files" w1

  token=$(saltern token create)
  must "the worker's, killed at each step, is finished" killed_at_each_step w1 on w1 saltern join "$token" --adopt
  check "a second run names the packages to hold" says "apt-mark hold containerd.io kubeadm" on w1 saltern join "$token" --adopt
  check "nothing of the cluster has changed, and no pod restarted" eventually 30 same_facts
  check "the old kubeconfig and token work" old_credentials_work
  check "kubeadm's pods are gone" eventually 60 eval 'prints 0 static_pods && prints "" proxy_pods'
  check "the cluster validates" is_well
  check "a highstate changes nothing" changes_nothing

  on cp1 sh -c 'rm -r /etc/kubernetes/pki && systemctl stop kube-apiserver etcd'
  check "one highstate repairs damage" eval 'saltern highstate && changes_nothing'
  for node in cp1 w1; do lab stop $node && lab start $node; done
  check "both come back from a power cut" eventually 120 reaches client web
  check "Secrets are encrypted by a rotation" saltern certs rotate encryption-key
  check "and are so in etcd" eval 'etcdctl cp1 get /registry/secrets/default/early | grep -a k8s:enc'
}

# With what operators commonly add: encryption at rest, an audit log, a flag and a name.
build_three() {
  local node key
  key=$(head -c 32 /dev/urandom | base64)
  for node in cp1 cp2 cp3; do
    put $node /etc/kubernetes/site/encryption.yaml <<END
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: key1, secret: $key}]}}, {identity: {}}]}]
END
    put $node /etc/kubernetes/site/audit.yaml <<<$'apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]'
  done
  for node in cp1 cp2 cp3 w1; do lab kubeadm $node; done
  kubectl taint node cp3 node-role.kubernetes.io/control-plane:NoSchedule
}

member_ids() { etcdctl cp1 member list | cut -d, -f1,3; }

# All three control planes are lost. The pod network is put back by hand, as its DaemonSet would do.
is_restored() {
  local node
  saltern backup /root/adopted.backup
  on cp1 tar -C / -c root/{adopted.backup,kubeadm.conf} etc/cni opt/cni >"$scratch/kept.tar"
  for node in cp1 cp2 cp3; do lab wipe $node; done
  on cp1 tar -C / -x <"$scratch/kept.tar"
  on cp1 sh -c "echo $(lab address cp1) api.lab >>/etc/hosts"
  lab copy cp1 "$next" /root/next.tar
  saltern restore adopted.backup --bundle next.tar
  old_credentials_work
  eventually 60 saltern run w1 true
  eventually 60 is_ready w1
}

part_three() {
  local next node members
  next=$(lab bundle)
  cat >"$scratch/extra.yaml" <<END
apiServer:
  certSANs: [k8s.lab.invalid]
  extraArgs:
    - {name: encryption-provider-config, value: /site/encryption.yaml}
    - {name: audit-policy-file, value: /site/audit.yaml}
    - {name: audit-log-path, value: /var/log/audit/api.log}
    - {name: event-ttl, value: 2h}
  extraVolumes:
    - {name: site, hostPath: /etc/kubernetes/site, mountPath: /site}
    - {name: audit, hostPath: /var/log/audit, mountPath: /var/log/audit, pathType: DirectoryOrCreate}
END
  up --kubeadm --bare --control-planes 3 --workers 1 --kubernetes 1.33.4 --config-extra "$scratch/extra.yaml"
  must "kubeadm makes the cluster" build_three
  must "it serves" put_to_use
  api_hosts=(cp1 cp2 cp3)
  must "traffic flows" start_traffic
  facts=$(cluster_facts)

  lab copy cp1 "$next" /root/next.tar
  check "a bundle of another minor version is refused" refuses "runs Kubernetes 1.33.4" saltern adopt --yes --bundle /root/next.tar
  must "cp1 is adopted" saltern adopt --yes
  members=$(member_ids)
  check "a second first node is refused" refuses "saltern has cp1 already" on cp2 saltern adopt --yes
  check "an upgrade waits for the rest" refuses "cp2" saltern upgrade --bundle /root/next.tar
  for node in cp2 w1 cp3; do must "$node is adopted" adopt $node; done
  check "no client noticed" stop_traffic
  check "nothing of the cluster has changed, and no pod restarted" eventually 30 same_facts
  check "etcd has the same members" prints "$members" member_ids
  check "the old kubeconfig and token work, and the Secret is readable" old_credentials_work
  check "the flag and the name are kept" eval 'says event-ttl=2h on cp3 systemctl cat kube-apiserver &&
    says k8s.lab.invalid on cp3 openssl x509 -noout -ext subjectAltName -in /etc/kubernetes/pki/apiserver.crt'
  check "only the master has the CAs' keys" lacks cp2 /etc/kubernetes/pki/{,etcd/,front-proxy-}ca.key
  check "the cluster validates" is_well
  check "a highstate changes nothing" changes_nothing

  kubectl delete pod web client --wait=false
  must "traffic flows" start_traffic
  must "it is upgraded" saltern upgrade --bundle /root/next.tar
  check "no client noticed" stop_traffic
  check "every kubelet is new" prints 'v1.34.3 v1.34.3 v1.34.3 v1.34.3' \
    kubectl get nodes -o 'jsonpath={.items[*].status.nodeInfo.kubeletVersion}'
  check "it is restored from a backup" is_restored
  check "a highstate changes nothing" changes_nothing 'cp1 or w1'
}

(($#)) || set -- single three
for part; do "part_$part"; done
