#!/bin/bash
# NetworkPolicy with real pods. The rules' meaning is tested in-process, against a plain evaluator.
# LAB_OPTIONS='--cni vxlan' or '--family ipv6' runs it on another network.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/addons.bash
source "$(dirname "$0")/addons.bash"

# Usage: policy NAME SPEC
policy() { kubectl apply -f - <<<"{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: $1}, spec: {$2}}"; }

address_of() { kubectl get pod "$1" -o 'jsonpath={.status.podIP}'; }

# Usage: gets FROM HOST [PORT], is_blocked FROM HOST [PORT]
gets() { kubectl exec "$1" -- timeout 2 wget -qO- "http://$(in_url "$2"):${3:-8080}/"; }
is_blocked() { exits 143 gets "$@"; }

holds_everywhere() {
  local friend stranger
  for friend in friend near-friend; do gets $friend "$db" && gets $friend "$service" 80 || return; done
  for stranger in stranger near-stranger; do is_blocked $stranger "$db" && is_blocked $stranger "$service" 80 || return; done
}

node_ports_follow_blocks() {
  local port outside
  port=$(kubectl get service db -o 'jsonpath={.spec.ports[0].nodePort}') outside=$(lab address outside)
  refuses "timed out" fetch "$(lab address w1)" "$port"
  policy outside "podSelector: {}, ingress: [{from: [{ipBlock: {cidr: '$outside/$([[ $outside == *:* ]] && echo 128 || echo 32)'}}]}]"
  eventually 5 prints db fetch "$(lab address w1)" "$port"
  kubectl delete networkpolicy outside
}

udp_is_filtered() {
  local ask=(kubectl exec stranger -- timeout 2 nslookup -type=a kubernetes.default.svc.cluster.local.)
  policy quiet 'podSelector: {matchLabels: {app: stranger}}, policyTypes: [Egress], egress: [{ports: [{port: 53}]}]'
  eventually 5 exits 143 "${ask[@]}"
  policy quiet 'podSelector: {matchLabels: {app: stranger}}, policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}],
    to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]}]'
  eventually 5 says "svc.cluster.local" "${ask[@]}"
  is_blocked stranger "$(lab address cp1)" 10250
  kubectl delete networkpolicy quiet
}

# Usage: first_act NAME NODE LABELS HOST. Prints the exit status of a pod that at once fetches a page, within 1 s.
first_act() {
  kubectl run "$1" --image "$busybox" --labels "$3" --restart Never --overrides "{\"spec\": {\"nodeName\": \"$2\"}}" -- \
    sh -c "for try in 1 2 3 4 5; do timeout 0.2 wget -qO- http://$(in_url "$4"):8080/ && exit; done; exit 1" >&2
  eventually 60 eval "kubectl get pod $1 -o 'jsonpath={.status.containerStatuses[0].state.terminated.exitCode}' | grep ."
}

new_pods_are_right_at_once() {
  local n open
  open=$(address_of friend)
  policy jail 'podSelector: {matchLabels: {jailed: "yes"}}, policyTypes: [Egress]'
  for n in 1 2 3; do
    same 1 "$(first_act jailed-$n w1 jailed=yes "$open")"
    same 0 "$(first_act far-$n cp1 role=friend "$db")"
    same 0 "$(first_act near-$n w1 role=friend "$db")"
  done
}

a_new_pod_waits_for_the_enforcer() {
  on w1 systemctl stop saltern-addons
  holds_everywhere
  same 1 "$(first_act waiting w1 jailed=yes "$(address_of friend)")"
  refuses saltern-addons saltern validate
  saltern highstate
  holds_everywhere
}

it_is_turned_off_and_on() {
  configure networks policy false
  on w1 systemctl stop saltern-agent
  apply || true
  eventually 30 exits 1 kubectl auth can-i list networkpolicies --as system:node:w1 --as-group system:nodes
  on w1 systemctl restart saltern-addons
  # A node that missed the change does not go on holding pods back.
  eventually 10 gets stranger "$db"
  on w1 systemctl start saltern-agent
  apply
  exits 1 eval 'on w1 nft list tables | grep saltern-policy'
  configure networks policy true
  refuses default/friends saltern apply /root/cluster.yaml
  gets stranger "$db"
  apply
  eventually 10 holds_everywhere
}

a_label_counts() {
  kubectl label pod stranger role=friend
  eventually 2 gets stranger "$db"
  kubectl label pod stranger role-
  eventually 3 is_blocked stranger "$db"
}

start_pods() {
  pod db w1
  pod friend cp1 'role: friend' && pod near-friend w1 'role: friend' && pod stranger cp1 && pod near-stranger w1
  kubectl create service nodeport db --tcp 80:8080
  kubectl patch service db -p '{"spec": {"externalTrafficPolicy": "Local"}}'
  are_ready db friend near-friend stranger near-stranger
}

up --workers 1
must "five pods run" start_pods
db=$(address_of db) service=$(service_addresses db)
must "with no policy, all is open" eventually 10 gets stranger "$service" 80
policy friends 'podSelector: {matchLabels: {app: db}}, ingress: [{from: [{podSelector: {matchLabels: {role: friend}}}]}]' >/dev/null
check "a policy holds on one node and across two, by address and by Service" eventually 10 holds_everywhere
check "the kubelet's probes pass" prints True kubectl get pod db -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}'
check "the pod reaches itself through its Service" gets db "$service" 80
check "a NodePort is open only to an allowed block" node_ports_follow_blocks
check "egress is filtered by protocol, also to the host" udp_is_filtered
check "a changed label counts at once" a_label_counts
check "a new pod is never more open than its policies, and is let through within a second" new_pods_are_right_at_once
check "the rules outlast the enforcer, a new pod waits for it, and validate says so" a_new_pod_waits_for_the_enforcer
check "they are back after a flush" eval 'on w1 nft flush ruleset && eventually 15 holds_everywhere'
check "validate passes" is_well
check "turned off, all is open; turned on again, it asks" it_is_turned_off_and_on
check "a highstate changes nothing" changes_nothing
