#!/bin/bash
# Who gets in, and how the control plane grows, heals, changes and splits, on a vxlan network.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

token() { saltern token create "$@"; }
member_token() { token --roles control-plane,etcd,worker "$@"; }
is_listed() { saltern token list --out json | jq --arg id "$(cut -d. -f2 <<<"$1")" 'has($id)'; }

# Usage: block NODE MATCH... Drops what arrives there and matches, until `unblock`.
block() {
  on "$1" nft -f - <<EOF
table inet journey {
  chain input {
    type filter hook input priority -10
    $(printf '%s drop\n' "${@:2}")
  }
}
EOF
}

unblock() { on "$1" nft delete table inet journey; }

# Usage: in_terminal NODE COMMAND... Starts it in the background, for `kill_terminal NODE` to end.
# shellcheck disable=SC2016 # The node's shell expands it.
in_terminal() { on "$1" sh -c 'echo $$ >/run/terminal.pid; exec "$@"' sh "${@:2}" &>"$scratch/terminal" & }
# shellcheck disable=SC2016 # Likewise.
kill_terminal() { on "$1" sh -c 'kill -KILL "$(cat /run/terminal.pid)"'; }

# Runs a command, and fails if any write to the API fails meanwhile.
while_the_api_serves() {
  local running writes=0 lost=0
  "$@" &
  running=$!
  while kill -0 $running 2>/dev/null; do
    writes=$((writes + 1))
    kubectl --request-timeout 20s label --overwrite namespace default probe=$writes >/dev/null || lost=$((lost + 1))
    sleep 0.5
  done
  wait $running
  same "0 of $writes writes failed" "$lost of $writes writes failed"
}

expired_token_is_refused() {
  local token
  token=$(token --ttl 1s)
  eventually 10 prints false is_listed "$token"
  refuses "the token expired" on w1 saltern join "$token"
}

revoked_token_is_refused() {
  local token
  token=$(token)
  prints true is_listed "$token"
  saltern token revoke "$token"
  refuses "may have been revoked" on w1 saltern join "$token"
}

up --workers 0 --cni vxlan
for node in w1 cp2 cp3; do lab add $node; done
spare=$(token)

check "an expired token is refused" expired_token_is_refused
check "a revoked token is refused" revoked_token_is_refused
check "a mangled token is refused" refuses "cut short or has a wrong character" on w1 saltern join "${spare%????}"
check "a taken name is refused" refuses "the name cp1 is taken" on w1 saltern join "$spare" --name cp1

own_id=$(on w1 cat /etc/machine-id)
on cp1 cat /etc/machine-id | on w1 tee /etc/machine-id >/dev/null
check "a cloned machine-id is refused" refuses "same machine-id as cp1" on w1 saltern join "$spare"
on w1 tee /etc/machine-id <<<"$own_id" >/dev/null

block w1 'udp sport 4506'
check "blocked UDP is named, quickly" refuses "no firewall drops UDP" on w1 timeout 15 saltern join "$spare"
unblock w1
check "no refusal left anything on the machine" lacks w1 /var/lib/saltern /etc/systemd/system/saltern-agent.service
check "or used the token up" prints true is_listed "$spare"

joins_once_accepted() {
  local fingerprint joining
  fingerprint=$(saltern node pending --out json | jq -er .fingerprint)
  in_terminal w1 timeout 300 saltern join --master "$(lab address cp1)" --fingerprint "$fingerprint"
  joining=$!
  eventually 30 says "$(lab address w1)" saltern node pending
  prints '' of_node w1 .name
  fingerprint=$(sed -n 's/.*saltern node accept w1 --fingerprint //p' "$scratch/terminal")
  says "w1 is accepted" saltern node accept w1 --fingerprint "${fingerprint:?}"
  wait $joining || { cat "$scratch/terminal" && return 1; }
  prints worker of_node w1 '.roles[]'
}

packets_tunnelled() { on w1 ip -json -stats link show saltern-vx | jq -e '.[0].stats64.tx.packets'; }

pods_talk_through_the_tunnel() {
  local before
  before=$(packets_tunnelled)
  eventually 30 reaches client web "$(pod_addresses web)"
  (($(packets_tunnelled) > before))
}

job_outlives_its_terminal() {
  in_terminal cp1 saltern run w1 --timeout 1m 'touch /run/began; until [ -e /run/go ]; do sleep 0.1; done; hostname'
  eventually 20 on w1 test -e /run/began
  kill_terminal cp1
  wait
  says ": running" saltern jobs show
  on w1 touch /run/go
  saltern jobs follow --out json | jq -e '.w1 | .retcode == 0 and (.stdout | startswith("w1"))'
}

must "a machine with no token joins once it is accepted" joins_once_accepted
must "a pod starts on each node" eval 'serve web cp1; serve client w1'
check "they talk directly, through the tunnel" pods_talk_through_the_tunnel
check "and through a Service" eventually 30 reaches web client
check "a job outlives its killed terminal" job_outlives_its_terminal

join_cp2() { on cp2 saltern join --token-file /root/token --skip-check peers --skip-check firewall; }
# Usage: join_by_stdin NODE [TOKEN-OPTION...]
join_by_stdin() { member_token "${@:2}" | on "$1" saltern join -; }

has_three_members() {
  prints "cp1 cp2 cp3" etcd_members
  is_well
}

member_token | put cp2 /root/token
block cp2 'tcp dport 2380' 'tcp sport 2380'
check "a second member, cut off from its peer, fails to join while the API serves" \
  while_the_api_serves refuses "was evicted as a learner" join_cp2
check "etcd is as it was" prints cp1 etcd_members
unblock cp2
must "the same command, with its token from a file, then succeeds" says "cp2 has joined" join_cp2
check "etcd has two voters" prints "cp1 cp2" etcd_members
check "a used-up token is refused" refuses "the token is used up" on cp3 saltern join "$(on cp2 cat /root/token)"
must "a third joins, with its token from standard input" says "cp3 has joined" join_by_stdin cp3
must "etcd has three voters" has_three_members

lab stop cp3
# If cp3 led, the other two are unwell until they have held an election.
must "with cp3 dead, etcd still serves" eventually 30 etcdctl cp2 endpoint health
check "removing cp2 is refused" refuses "etcd would have no quorum, since cp3 may be down" saltern node remove cp2
check "and it is not even cordoned" prints '' kubectl get node cp2 -o 'jsonpath={.spec.unschedulable}'
must "the dead member is removed" says "cp3 is out of the cluster" saltern node remove cp3
check "from etcd too" prints "cp1 cp2" etcd_members
lab wipe cp3
must "a new machine takes its place" says "cp3 has joined" join_by_stdin cp3
must "etcd has three voters again" has_three_members

ranges=$(of_node cp3 '.pod_cidrs[]')
lab wipe cp3
check "a wiped machine does not get its name back by accident" refuses "--name cp3 --replace" join_by_stdin cp3
must "it does with --replace" says "cp3 has joined" join_by_stdin cp3 --name cp3 --replace
check "and keeps its pod range" prints "$ranges" of_node cp3 '.pod_cidrs[]'
must "and its place in etcd" has_three_members

on cp2 systemctl stop etcd
on cp2 rm -r /var/lib/etcd/member
check "highstate refuses a member whose data is gone" refuses "saltern node rejoin cp2" saltern highstate cp2
check "and starts no empty one" lacks cp2 /var/lib/etcd/member
must "node rejoin mends it" saltern node rejoin cp2
must "with three voters" has_three_members

# Usage: runs_of UNIT NODE...
runs_of() {
  local node
  for node in "${@:2}"; do on "$node" systemctl show --value --property InvocationID "$1" || return; done
}

# When the API server last began to stop, and when it was ready again. The nodes share a clock.
downtime() {
  local edge
  for edge in Exit Enter; do
    on "$1" systemctl show --value --property Active${edge}TimestampMonotonic kube-apiserver
  done | paste -s
}

api_servers_restart_one_at_a_time() {
  local node etcd_runs before
  etcd_runs=$(runs_of etcd cp1 cp2 cp3)
  before=$(for node in cp1 cp2 cp3; do downtime $node; done | cut -f 2 | sort -n | tail -n 1)
  configure kubernetes apiServer '{extraArgs: {event-ttl: 2h}}'
  says "Converge cp3" saltern apply /root/cluster.yaml --test
  apply
  for node in cp1 cp2 cp3; do
    says --event-ttl=2h on $node systemctl cat kube-apiserver
    downtime $node >>"$scratch/downtimes"
  done
  sort -n "$scratch/downtimes" | awk -v last="$before" '{ print } $1 <= last || $2 <= $1 { exit 1 } { last = $2 }'
  prints "$etcd_runs" runs_of etcd cp1 cp2 cp3
}

bad_flag_stops_at_the_first_node() {
  local node others
  others=$(runs_of kube-apiserver cp1 cp3)
  configure kubernetes apiServer '{extraArgs: {event-ttl: 2h, tls-min-version: no-such-version}}'
  exits 1 apply &>"$scratch/applied" || { cat "$scratch/applied" && return 1; }
  holds "cp2 was rolled back to its former plan, and is serving again" "$(<"$scratch/applied")"
  holds "unknown tls version" "$(<"$scratch/applied")"
  prints "$others" runs_of kube-apiserver cp1 cp3
  for node in cp1 cp2 cp3; do exits 1 on $node grep no-such-version /etc/systemd/system/kube-apiserver.service; done
  saltern status --out json | jq -e '[.api[] | select(.problem == null)] | length == 3'
}

check "apply restarts the API servers one at a time" api_servers_restart_one_at_a_time
check "a bad flag stops at the first node, which is rolled back" bad_flag_stops_at_the_first_node
configure kubernetes apiServer '{extraArgs: {event-ttl: 2h}}'
must "the mended config applies" apply

control_plane_is_taken_from_cp3() {
  configure nodes cp3 '{roles: [etcd]}'
  apply
  lacks cp3 /etc/systemd/system/kube-{apiserver,controller-manager,scheduler}.service \
    /etc/kubernetes/{admin,controller-manager,scheduler}.conf /etc/kubernetes/pki/apiserver{,-etcd-client}.key
  prints '' on cp3 systemctl list-units --plain --no-legend --state active,activating \
    kube-{apiserver,controller-manager,scheduler}.service
  holds_no_shared_key cp3
  prints $'node/cp1\nnode/cp2' kubectl get nodes -l node-role.kubernetes.io/control-plane -o name
  prints "cp1 cp2 cp3" etcd_members
}

etcd_is_taken_from_cp2() {
  configure nodes cp2 '{roles: [control-plane, worker]}'
  apply
  prints "cp1 cp3" etcd_members
  lacks cp2 /etc/systemd/system/etcd.service /etc/kubernetes/pki/etcd/{server,peer}.key /var/lib/etcd/member
  says member.former- on cp2 ls /var/lib/etcd
  says "https://$(lab address cp3):2379" on cp2 systemctl cat kube-apiserver
  on cp2 kubectl --server "https://$(lab address cp2):6443" create configmap through-cp2
}

coredns_runs_on_tainted_nodes() {
  configure nodeDefaults taints '["dedicated=lab:NoSchedule"]'
  apply
  kubectl get nodes -o json | jq -e '.items | length == 4 and all(any(.spec.taints[]?; .key == "dedicated"))'
  kubectl -n kube-system delete pods -l k8s-app=kube-dns --timeout 90s
  eventually 90 coredns_is_on_two_nodes
  eventually 30 reaches client web
}

check "a role that apply takes away takes its units and keys" control_plane_is_taken_from_cp3
check "an API server runs with etcd on other nodes" etcd_is_taken_from_cp2
check "the split cluster is well" is_well
check "CoreDNS runs with every node tainted" coredns_runs_on_tainted_nodes

# The watch runs inside the node, where it is quick enough to catch the plan's first files.
join_is_killed_halfway() {
  in_terminal w1 saltern join "$1"
  on w1 timeout 60 sh -c 'until [ -e /etc/kubernetes/pki/ca.crt ]; do sleep 0.02; done
    systemctl kill --signal KILL saltern-agent'
  kill_terminal w1
  wait
  prints joining of_node w1 .stage
}

lab wipe w1
again=$(token --name w1 --replace)
must "a join is killed halfway, with its agent" join_is_killed_halfway "$again"
check "the same command finishes it" says "w1 has joined" on w1 saltern join "$again"
check "the cluster is well" is_well
check "and a highstate changes nothing" changes_nothing
