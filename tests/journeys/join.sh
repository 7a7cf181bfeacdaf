#!/bin/bash
# Five machines form a cluster that outlives any one control-plane node, and a worker leaves and comes back.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/manual.bash
source "$(dirname "$0")/manual.bash"

# The machines are set up as docs/install.md says.
bootstrap() {
  on cp1 ln -s /usr/local/bin packaging
  says Ready type_on cp1 "$(example install bootstrap.sh)"
}

# Usage: join_with NODE TOKEN
join_with() { type_on "$1" "$(example_line install 'join TOKEN' | sed "s/TOKEN/$2/")"; }

join_without_a_token() {
  local fingerprint joining
  fingerprint=$(type_on cp1 "$(example_line install 'node pending')" 2>&1 | sed -n 's/.* --fingerprint //p')
  type_on w2 "$(example_line install 'join --master' | sed "s/…/$fingerprint/")" &>"$scratch/w2" &
  joining=$!
  fingerprint=$(eventually 60 grep 'node accept' "$scratch/w2" | sed 's/.* //')
  eventually 30 type_on cp1 "$(example_line install 'node accept' | sed "s/w3/w2/; s/…/$fingerprint/")"
  wait $joining || { cat "$scratch/w2" && false; }
}

all_join_at_once() {
  local node joins=()
  for node in cp2 cp3; do
    join_with $node "$(type_on cp1 "$(example_line install 'create --name' | sed "s/cp2/$node/")")" &
    joins+=($!)
  done
  join_with w1 "$(type_on cp1 "$(example_line install 'create --uses')")" &
  joins+=($!)
  join_without_a_token
  for node in "${joins[@]}"; do wait "$node"; done
}

status_is_all_well() {
  saltern status | tee "$scratch/status"
  same 5 "$(grep -cE '^ *(cp[123]|w[12]) .* v1\.[0-9]+\.[0-9]+.* yes +yes +yes *$' "$scratch/status")"
  same 3 "$(grep -cE '^ *cp[123] +healthy voter' "$scratch/status")"
  prints "$(lab address w1)" of_node w1 '.addresses[]'
  same "$(of_node w1 '.pod_cidrs[]')" "$(kubectl get node w1 -o json | jq -r .spec.podCIDR)"
}

jobs_show_a_critical_path() {
  local id
  id=$(saltern jobs --out json | jq -e 'map(select(.title == "join cp3" and .status == "done"))[0].id')
  saltern jobs show "$id" | sed -n '/^Critical path/,$p' | tee "$scratch/path"
  grep 'Converge cp3' "$scratch/path"
  grep 'Add cp3 to etcd' "$scratch/path"
}

pods_start() {
  eventually 60 kubectl get serviceaccount default
  kubectl apply -f - <<EOF
apiVersion: v1
kind: Pod
metadata: {name: published}
spec:
  nodeName: w1
  terminationGracePeriodSeconds: 1
  containers:
    - name: httpd
      image: $busybox
      imagePullPolicy: Never
      command: [sh, -c, "echo published >/tmp/index.html; exec httpd -f -p 80 -h /tmp"]
      ports: [{containerPort: 80, hostPort: 8080}]
EOF
  serve web w1
  serve client w2
  kubectl wait --for condition=Ready --timeout 120s pod/published
}

host_port_answers() { prints published lab outside curl -fsS --max-time 3 "http://$(lab address w1):8080/"; }

# With no route back to the pod, an answer can only have gone to the node's address.
traffic_is_masqueraded() {
  refuses unreachable lab outside ip route get "$(pod_addresses client)"
  kubectl exec client -- ping -c 1 -W 5 "$(lab address outside)"
}

example install 'name: demo' >"$scratch/cluster.yaml"
up --bare --control-planes 3 --workers 2 --config-extra "$scratch/cluster.yaml"
must "the first is bootstrapped" bootstrap
must "the others join at once, one of them without a token" all_join_at_once
must "validate passes" type_on cp1 "$(example_line install validate)"
check "status shows five nodes connected, converged and Ready, and three voters" status_is_all_well
check "etcd agrees" prints "cp1 cp2 cp3" etcd_members
check "jobs shows a join's critical path" jobs_show_a_critical_path
must "pods start on both workers" pods_start
check "they talk directly" eventually 30 reaches client web "$(pod_addresses web)"
check "and through a Service" eventually 30 reaches web client
check "a host port answers from outside" eventually 30 host_port_answers
check "traffic that leaves the cluster is masqueraded" traffic_is_masqueraded
check "CoreDNS is spread over two nodes" eventually 60 coredns_is_on_two_nodes
check "a worker's disk holds no shared key" holds_no_shared_key w1

fetch_admin_credentials() {
  local field
  on cp1 cat /etc/kubernetes/admin.conf >"$scratch/admin.conf"
  for field in certificate-authority client-certificate client-key; do
    sed -n "s/^ *$field-data: //p" "$scratch/admin.conf" | base64 -d >"$scratch/$field"
  done
}

# A patch, so that a try whose answer was lost can be made again.
writes_through_the_vip() {
  says "$1" lab outside curl -fsS --max-time 3 --cacert "$scratch/certificate-authority" \
    --cert "$scratch/client-certificate" --key "$scratch/client-key" \
    -X PATCH -H 'Content-Type: application/merge-patch+json' -d "{\"metadata\": {\"labels\": {\"probe\": \"$1\"}}}" \
    "https://$(lab address vip):6443/api/v1/namespaces/default"
}

heartbeats_are_after() {
  kubectl --request-timeout 5s -n kube-node-lease get leases w1 w2 -o json |
    jq -e --arg time "$1" '[.items[] | select(.spec.renewTime > $time)] | length == 2'
}

# A Node reads as Ready for 50 s after its last heartbeat, so it is the heartbeats that tell.
workers_stay_ready() {
  eventually 40 heartbeats_are_after "$1"
  is_ready w1
  is_ready w2
}

must "an administrator takes the credentials outside" fetch_admin_credentials
for node in cp2 cp3 cp1; do
  lab stop $node
  stopped_at=$(date -u +%FT%T.%6NZ)
  check "with $node off, a write through the VIP succeeds" eventually 45 writes_through_the_vip without-$node
  check "and the workers stay Ready" workers_stay_ready "$stopped_at"
  if [[ $node == cp2 ]]; then
    check "and validate names it" refuses "cp2: " saltern validate
  fi
  lab start $node
  must "$node comes back with no help" is_well
done

budget_blocks_removal() {
  kubectl create poddisruptionbudget client --selector app=client --min-available 1
  refuses --force saltern node remove w2
  refuses "disruption budget" saltern node remove w2 --force --drain-timeout 2s
  prints joined of_node w2 .stage
  prints 'Running ' kubectl get pod client -o 'jsonpath={.status.phase} {.metadata.deletionTimestamp}'
}

removal_finishes() {
  local range
  range=$(of_node w2 '.pod_cidrs[]')
  says "$range" on w1 ip route
  kubectl delete poddisruptionbudget client
  says "w2 is out of the cluster" saltern node remove w2 --force --drain-timeout 2m
  prints '' of_node w2 .name
  refuses NotFound kubectl get node w2
  refuses NotFound kubectl get pod client
  eventually 20 prints '' on w1 ip route show "$range"
}

as_removed_kubelet() { on cp1 kubectl --kubeconfig /root/removed.conf "$@"; }
registers() { as_removed_kubelet create -f - "$@" <<<$'apiVersion: v1\nkind: Node\nmetadata: {name: w2}'; }

old_certificate_cannot_register() {
  on w2 cat /etc/kubernetes/kubelet.conf | put cp1 /root/removed.conf
  eventually 10 refuses removed registers --dry-run=server
  refuses removed registers
  refuses NotFound kubectl get node w2
}

join_w2() { on w2 saltern join "$(saltern token create)"; }

# Prints every file that is named after saltern or what it installs, or is in a folder that is.
leftovers() {
  on w2 find /etc /opt /usr/local/bin /var/lib -regextype posix-extended ! -type d \
    -regex '.*(saltern|kube|containerd|/cni/).*|.*/ctr' | sort
}

reset_leaves_only_the_operators_file() {
  put w2 /etc/kubernetes/notes.txt <<<"the operator's own"
  refuses "pass --yes" on w2 saltern reset </dev/null
  on w2 systemctl is-active kubelet
  on w2 saltern reset --yes
  prints $'/etc/kubernetes/notes.txt\n/usr/local/bin/saltern' leftovers
  prints "the operator's own" on w2 cat /etc/kubernetes/notes.txt
  prints '' on w2 systemctl list-units --plain --no-legend --state active,activating,failed \
    'saltern*' 'kube*.service' 'containerd*'
  on w2 sh -c 'cat /proc/[0-9]*/comm; cut -d" " -f2 /proc/mounts; ip link; ip route; nft list tables' \
    >"$scratch/state"
  exits 1 grep -E 'saltern|kube|containerd|cni|httpd|pause|proto 83' "$scratch/state"
}

check "a disruption budget blocks a removal" budget_blocks_removal
must "without it, the removal finishes" removal_finishes
check "the removed kubelet's certificate cannot register" old_certificate_cannot_register
check "the machine cannot join again before a reset" refuses "saltern reset" join_w2
check "reset leaves nothing of saltern's, and spares an operator's file" reset_leaves_only_the_operators_file
must "the machine joins again" says "w2 has joined" join_w2
must "a pod starts on it" serve client w2
check "and reaches the other worker's" eventually 30 reaches client web
check "the old certificate stays blocked" refuses removed as_removed_kubelet annotate node w2 a=b
check "validate passes again" is_well
