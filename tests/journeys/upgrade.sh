#!/bin/bash
# Three control planes and a worker are upgraded, changed, rebooted and moved while they serve.
# Usage: upgrade.sh [PART...], out of: kubernetes history binary etcd reboot address
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/traffic.bash
source "$(dirname "$0")/traffic.bash"

nodes=(cp1 cp2 cp3 w1)
# The operator has cordoned cp3, which takes one place in the budget.
upgrade=(saltern upgrade --bundle /root/next.tar --batch 2 --force)

# Usage: of_each COMMAND... What it prints on each node, on one line.
of_each() { for node in "${nodes[@]}"; do on "$node" "$@"; done | xargs; }
cordoned() { kubectl get nodes -o 'jsonpath={.items[?(@.spec.unschedulable)].metadata.name}'; }
kubelets() { kubectl get nodes -o 'jsonpath={.items[*].status.nodeInfo.kubeletVersion}'; }
revision() { saltern config list --out json | jq '.[] | select(.in_force) | .number'; }

# Usage: runs_from NODE UNIT. The folder of the program that the unit is running.
runs_from() {
  basename "$(dirname "$(on "$1" readlink "/proc/$(on "$1" systemctl show --value --property MainPID "$2")/exe")")"
}

# Once cp2 has fetched its new API server, which is before cp3's and cp1's.
upgrade_is_killed() {
  "${upgrade[@]}" &
  on cp2 timeout 120 sh -c 'until [ -x /opt/saltern/kubernetes-1.34.3/kube-apiserver ]; do sleep 0.05; done'
  on cp1 systemctl kill --signal KILL saltern-master
  exits 1 wait $!
  eventually 30 says interrupted saltern jobs
  eventually 60 says '✓ Every API server is ready' eval 'saltern validate || true'
  eventually 30 prints kubernetes-1.34.3 runs_from cp2 kube-apiserver
  prints kubernetes-1.33.4 runs_from cp3 kube-apiserver
  prints kubernetes-1.33.4 runs_from cp2 kube-scheduler
}

previewed_kubelets() { "${upgrade[@]}" --test 2>&1 | grep -o 'Upgrade the kubelet on [a-z0-9]*'; }

everything_is_new() {
  local node unit
  for node in cp1 cp2 cp3; do
    for unit in kube-{apiserver,controller-manager,scheduler,proxy}; do prints kubernetes-1.34.3 runs_from $node "$unit"; done
  done
  prints 'v1.34.3 v1.34.3 v1.34.3 v1.34.3' kubelets
  for node in "${nodes[@]}"; do lacks "$node" /opt/saltern/kubernetes-1.33.4; done
}

# A new one, so that rules left by the former kube-proxy prove nothing.
services_work() {
  local node
  serve fresh cp2
  for node in "${nodes[@]}"; do
    eventually 10 prints fresh on "$node" curl --silent --show-error --max-time 2 "http://$(service_addresses fresh)/" ||
      { on "$node" journalctl --unit kube-proxy --output cat --lines 30 && return 1; }
  done
}

part_kubernetes() {
  lab copy cp1 "$next" /root/next.tar
  configure kubernetes version 1.33.4
  must "cluster.yaml names the version" apply
  must "traffic flows" start_traffic
  kubectl cordon cp3 >/dev/null
  check "a preview gives the order, and drains the cordoned node first" prints \
    "$(printf 'Upgrade the kubelet on %s\n' cp3 cp2 cp1 w1)" previewed_kubelets
  must "the master is killed between two API servers" upgrade_is_killed
  check "a highstate in mid-upgrade moves no other node on" changes_nothing 'not cp2'
  check "a backup works meanwhile, and names both bundles" says "and that of Kubernetes 1.34.3" \
    saltern backup /root/halfway.backup
  must "a second run finishes the upgrade" "${upgrade[@]}"
  check "no client noticed" stop_traffic
  check "every component is new, and the old files are gone" everything_is_new
  check "every node reaches a new Service" services_work
  check "only the operator's cordon is left" prints cp3 cordoned
  kubectl uncordon cp3 >/dev/null
  check "there is an intact backup from before" refuses "Kubernetes 1.33.4" \
    saltern restore --test /var/lib/saltern/master/before-upgrade.backup
  check "cluster.yaml has followed" says "version: 1.34.3" on cp1 cat /etc/saltern/cluster.yaml
  on cp1 cp /etc/saltern/cluster.yaml /root/cluster.yaml
  check "a highstate changes nothing" changes_nothing
  check "the way back is refused" refuses "cannot go back" saltern upgrade --bundle /usr/local/share/saltern/saltern-bundle.tar
}

part_history() {
  local earlier
  earlier=$(revision)
  configure nodeDefaults labels '{rack: a1}'
  must "a label is applied" apply
  check "the config is on record" says "rack: a1" saltern config show
  check "the earlier one is applied again" saltern apply --revision "$earlier"
  check "and is the file on disk" prints "$(saltern config show "$earlier")" on cp1 cat /etc/saltern/cluster.yaml
  check "the label is gone" prints '' kubectl get nodes --selector rack -o name
  on cp1 cp /etc/saltern/cluster.yaml /root/cluster.yaml
}

# shellcheck disable=SC2016 # The node's shell expands it.
saltern_digests() {
  of_each sh -c 'for pid in $(systemctl show --value --property MainPID "saltern-*.service"); do
    [ "$pid" = 0 ] || sha256sum <"/proc/$pid/exe"; done' | tr -d - | xargs -n 1 | sort | uniq -c | xargs
}

part_binary() {
  local digest runs
  on cp1 sh -c 'cp /usr/local/bin/saltern /root/next && echo >>/root/next'
  digest=$(on cp1 sha256sum /root/next | cut -d' ' -f1)
  check "another program is refused" refuses "is not saltern" saltern upgrade --binary /usr/bin/true
  check "a preview names the restarts" says "saltern-agent, saltern-proxy, saltern-addons on w1" saltern upgrade --binary /root/next --test
  check "traffic flows" start_traffic
  check "saltern itself is upgraded, the master first" says "Upgrade the master on cp1" saltern upgrade --binary /root/next
  check "no client noticed" stop_traffic
  check "the master, and three services on each node, run it" prints "13 $digest" saltern_digests
  check "the former program is kept" on w1 saltern.previous --version
  runs=$(unit_runs cp1 && unit_runs w1)
  check "a second run passes" saltern upgrade --binary /root/next
  on w1 rm /usr/local/bin/saltern
  check "a highstate puts a deleted saltern back" saltern highstate w1
  check "as it was" says "$digest" on w1 sha256sum /usr/local/bin/saltern
  check "and neither restarted anything" same "$runs" "$(unit_runs cp1 && unit_runs w1)"
}

etcd_fills_up() {
  head -c 1000000 /dev/zero | tr '\0' x >"$scratch/megabyte"
  for _ in {1..60}; do etcdctl cp1 put filler <"$scratch/megabyte" || break; done
  eventually 10 says NOSPACE etcdctl cp1 alarm list
  refuses "space exceeded" kubectl create configmap full
}

part_etcd() {
  check "traffic flows" start_traffic
  check "etcd is defragmented" says "cp3: from" saltern etcd defrag
  configure kubernetes etcd '{extraArgs: {quota-backend-bytes: "25000000"}}'
  check "etcd gets a small quota" apply
  check "no client noticed the members pause and restart" stop_traffic
  check "it fills up, and refuses writes" etcd_fills_up
  check "the status names the remedy" says "saltern etcd reclaim" saltern status
  check "one command recovers" saltern etcd reclaim
  check "the alarm is gone" prints '' etcdctl cp1 alarm list
  check "the API takes writes" eventually 20 kubectl create configmap full
  check "the cluster is well" is_well
}

# A lab node's reboot ends with its power off. This is the firmware, which boots it again.
keep_powered() {
  local node
  while [[ -e $scratch/powered ]]; do
    for node in "${nodes[@]}"; do lab start "$node"; done
    sleep 1
  done
}

boots() { of_each cat /proc/sys/kernel/random/boot_id | xargs -n 1; }
changed_boots() { paste <(printf '%s\n' "${nodes[@]}") <(echo "$1") <(boots) | awk '$2 != $3 { print $1 }' | xargs; }
reboot_is_done() { saltern jobs --out json | jq -e '[.[] | select(.title | startswith("reboot"))][-1].status == "done"'; }

budget_holds_the_reboot() {
  serve guarded w1
  kubectl create poddisruptionbudget guarded --selector app=guarded --min-available 1
  refuses "default/guarded stays" saltern node reboot w1 --force --drain-timeout 2s
  kubectl delete poddisruptionbudget guarded
  kubectl uncordon w1
}

part_reboot() {
  local before
  before=$(boots)
  on cp3 systemctl stop etcd
  check "a reboot that would cost the quorum is refused" refuses "cost etcd its quorum" saltern node reboot cp2 --force --test
  on cp3 systemctl start etcd
  check "a disruption budget holds a reboot up" budget_holds_the_reboot
  check "neither rebooted anything" prints '' changed_boots "$before"
  touch "$scratch/powered"
  keep_powered &>"$scratch/firmware" &
  # The command goes down with cp1, which is last.
  saltern node reboot 'L@cp1,cp2,w1' --force &>"$scratch/reboot" || true
  check "the master finishes the job after its own reboot" eval "cat $scratch/reboot; eventually 120 reboot_is_done"
  rm "$scratch/powered"
  wait $!
  check "just those nodes have rebooted" prints 'cp1 cp2 w1' changed_boots "$before"
  check "none is left cordoned" prints '' cordoned
  check "the cluster is well" is_well
}

# Usage: moves NODE ADDRESS. It has both addresses while the change is applied, and then only the new one.
moves() {
  on "$1" sysctl -q net.ipv4.conf.eth0.promote_secondaries=1
  on "$1" ip address add "$2/24" dev eth0
  configure nodes "$1" "{addresses: [$2]}"
  apply
  on "$1" ip address delete "$(lab address "$1")/24" dev eth0
  eventually 60 says "https://$2:2380" etcdctl cp3 member list
  says "IP Address:$2" on "$1" openssl x509 -noout -ext subjectAltName -in /etc/kubernetes/pki/apiserver.crt
  says "via $2" on w1 ip route
  eventually 30 says "$2" kubectl get node "$1" -o wide
  is_well
}

part_address() {
  check "a control-plane node gets a new address" moves cp2 192.0.2.112
  check "so does the master's, and the agents follow" moves cp1 192.0.2.111
  check "a highstate changes nothing" eventually 60 changes_nothing
}

(($#)) || set -- kubernetes history binary etcd reboot address
if [[ $1 == kubernetes ]]; then
  next=$(lab bundle)
  up --control-planes 3 --workers 1 --kubernetes 1.33.4
else
  up --control-planes 3 --workers 1
fi
for part; do "part_$part"; done
