# shellcheck shell=bash disable=SC2154,SC2016 # tests/bench sets the shared variables, and the nodes' shells expand the rest.
# What is left with saltern's own work taken out: on nodes that it has set up, a script starts the same units,
# each as soon as what it needs is up, with every binary, image, key and file in place.

# From the start of containerd until a pod that was waiting for w1 is reported to run.
time_kubelet_alone() {
  local image
  image=$(lab kubectl --namespace kube-system get deployment coredns -o 'jsonpath={.spec.template.spec.containers[0].image}')
  quietly on cp1 kubectl --namespace kube-system get deployment/coredns -o json --show-managed-fields
  cp "$scratch/said" "$scratch/coredns.json"
  quietly on cp1 kubectl --namespace kube-system delete deployment coredns
  stop_units w1 saltern-agent kube-proxy kubelet containerd
  quietly on cp1 kubectl delete node w1
  quietly on cp1 kubectl run first --image "$image" --image-pull-policy Never --overrides \
    '{"spec": {"nodeName": "w1", "automountServiceAccountToken": false, "tolerations": [{"operator": "Exists"}]}}'
  timed kubelet ours start_worker
  quietly on cp1 kubectl delete pod first --force
  quietly lab stop w1
}

start_worker() {
  quietly on w1 systemctl start --no-block containerd kubelet kube-proxy
  quietly on cp1 kubectl wait --for condition=Ready --timeout 60s pod/first
}

# From the start of an empty etcd until cluster DNS answers. It follows time_kubelet_alone.
time_kubernetes_alone() {
  on cp1 kubectl get clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,configmaps,services \
    --all-namespaces -o json --show-managed-fields | jq --slurpfile coredns "$scratch/coredns.json" '
    .items |= (. + [$coredns[0] | .spec.replicas = 1]
      | map(select(.metadata | .name == "coredns" or any(.managedFields[]?; .manager == "saltern"))
      | del(.status) | .metadata |= {name, namespace, labels}))' | on cp1 tee /run/objects.json >/dev/null
  stop_units cp1 saltern-{agent,master} kube-{proxy,scheduler,controller-manager} kubelet containerd kube-apiserver etcd
  on cp1 sh -c 'rm -r /var/lib/etcd/member && sed -i s/=existing/=new/ /etc/kubernetes/etcd.env &&
    sed -i /^ExecStartPre/d /etc/systemd/system/etcd.service && systemctl daemon-reload'
  timed kubernetes ours until_dns quietly on cp1 timeout 60 sh -c 'systemctl start --no-block containerd &&
    systemctl start etcd && systemctl start kube-apiserver &&
    systemctl start --no-block kube-controller-manager kube-scheduler kubelet kube-proxy &&
    until kubectl apply --server-side --validate=false -f /run/objects.json; do sleep 0.05; done'
}

# Usage: stop_units NODE UNIT... Once the node's pods have gone.
stop_units() {
  on "$1" timeout 60 sh -c 'while grep -qsx "pause\|coredns" /proc/[0-9]*/comm; do sleep 0.2; done' || fail "pods stay on $1"
  quietly on "$1" systemctl stop "${@:2}"
}

# Copies one run's files, and syncs them eight at a time and then their directory. None is renamed into place.
time_disk_alone() {
  timed_on w1 disk ours sh -c 'cp -a "$0" "$0.copy" && cd "$0.copy" && ls | xargs -P 8 -n 64 sync && sync .' "$sites.ours.$run"
}

# Looks at each file's owner and mode, and reads it.
time_reading_alone() { timed_on w1 reading ours tar --create --numeric-owner --file /run/sites.tar "$sites.ours.$run"; }

# A first apply with all its health checks before and after, of one file in place of many.
time_one_file() {
  on cp1 tee /etc/saltern/pillar/run.sls >/dev/null <<<"run: {number: $run, files: 1, directory: $sites}"
  on w1 mkdir "$sites"
  timed_on cp1 single ours saltern highstate w1 --out json
  files=1 expect_changes 1
  on w1 rm -r "$sites"
}
