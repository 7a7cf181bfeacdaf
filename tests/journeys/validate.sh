#!/bin/bash
# Each thing that `saltern validate` tries is broken in turn, and is named.
# Usage: validate.sh [PART...], out of: pods network tidy joins families
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

# Usage: names CHECK CAUSE. That check is the first to fail, and gives that cause.
names() {
  local said
  said=$(saltern validate --out json) && { echo "$said" && return 1; }
  echo "$said"
  said=$(jq -r 'map(select(.problems != []))[0] | .what, .problems[]' <<<"$said")
  holds "$1" "${said%%$'\n'*}" && holds "$2" "$said"
}

# shellcheck disable=SC2120 # How long to wait is optional.
tries_everything() { saltern validate --wait "${1:-0s}" --out json | jq -e 'all(.problems == [] and (.skipped | not))'; }
test_objects() { kubectl get pods,services,networkpolicies --all-namespaces -l saltern.io/validate -o name; }
leaves_nothing() { prints '' test_objects; }

# Usage: without NODE UNIT CHECK CAUSE
without() {
  on "$1" systemctl stop "$2"
  check "without $2 on $1, it says so" names "$3" "$4"
  on "$1" systemctl start "$2"
}

# Usage: drop NODE HOOK MATCH. Until `allow NODE`.
drop() { on "$1" nft "table inet site { chain site { type filter hook $2 priority -150; $3 drop; }; }"; }
allow() { on "$1" nft delete table inet site; }

# Usage: dropping SENTENCE NODE HOOK MATCH CHECK CAUSE
dropping() {
  drop "$2" "$3" "$4"
  check "$1" names "$5" "$6"
  allow "$2"
}

# Usage: deny RESOURCE OPERATION. An admission rule, until `admit`.
deny() {
  kubectl apply -f - >/dev/null <<EOF
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: site}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [$2], resources: [$1]}]},
  validations: [{expression: 'false', message: not at this site}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: site},
  spec: {policyName: site, validationActions: [Deny]}}
EOF
}
admit() { kubectl delete validatingadmissionpolicy,validatingadmissionpolicybinding site >/dev/null; }

part_pods() {
  without cp1 kube-scheduler "is scheduled" "kube-scheduler on cp1 is down"
  must "with it back, all is well" tries_everything 60s
  on w1 mv /opt/cni/bin/bridge /root/
  check "a missing CNI plugin is named in the kubelet's words" names "A pod starts" 'failed to find plugin "bridge"'
  on w1 mv /root/bridge /opt/cni/bin/
  without w1 kubelet "A pod starts" "kubelet on w1 is down"
  dropping "so is a closed kubelet port" w1 input 'tcp dport 10250' logs "TCP 10250 on w1"
  deny pods/exec CONNECT
  check "and a rule that refuses exec" eventually 5 names exec "not at this site"
  deny pods CREATE
  check "or pods" eventually 5 names "is scheduled" "not at this site"
  admit
}

part_network() {
  dropping "a node that forwards nothing is named" w1 forward '' "reach each other" "w1 does not forward"
  dropping "so is a network that loses large packets" w1 prerouting 'iifname eth0 udp dport 7007 meta length > 1400' \
    "reach each other" "networks.mtu by 100"
  without w1 kube-proxy "reach a Service" "kube-proxy on w1 is down"
  without cp1 kube-controller-manager "reach a Service" "kube-controller-manager on cp1 is down"
  must "with both back, all is well" tries_everything 60s
  dropping "a firewall on the NodePorts is named" w1 prerouting 'iifname eth0 tcp dport 30000-32767 tcp flags syn' \
    NodePort "answers on w1 itself"
  kubectl -n kube-system scale deployment coredns --replicas 0 >/dev/null
  eventually 30 prints '' coredns_nodes
  check "and so is a CoreDNS without pods" eventually 10 names "by its name" "CoreDNS has no ready pod"
  must "a highstate mends that" eval 'saltern highstate && tries_everything 60s'
}

two_at_once() {
  tries_everything &
  tries_everything
  wait $!
}

# Without a scheduler, the pods stay for long enough.
begin_slow_test() {
  exits 124 on cp1 timeout --signal INT 2 saltern validate
  says pod/ test_objects
}

misses_an_apply() {
  on w1 systemctl stop saltern-agent
  configure nodeDefaults labels '{rack: a1}'
  apply || true
  on w1 systemctl start saltern-agent
  eventually 30 names "current revision" "w1: it has missed a rollout"
  saltern highstate
}

part_tidy() {
  check "it leaves nothing behind" leaves_nothing
  check "two at once both pass" two_at_once
  check "and leave nothing" leaves_nothing
  kubectl label namespace kube-system pod-security.kubernetes.io/enforce=restricted &>/dev/null
  kubectl cordon cp1 w1 >/dev/null
  kubectl taint node w1 site=own:NoSchedule >/dev/null
  check "it works on cordoned and tainted nodes, under the restricted standard" tries_everything
  kubectl uncordon cp1 w1 >/dev/null
  kubectl taint node w1 site- >/dev/null
  on cp1 systemctl stop kube-scheduler
  check "one is interrupted" begin_slow_test
  check "and its objects go" eventually 20 leaves_nothing
  check "another is under way" begin_slow_test
  on cp1 systemctl kill --signal KILL saltern-master
  check "when the master is killed, and its objects go too" eventually 20 leaves_nothing
  on cp1 systemctl start kube-scheduler
  must "all is well" tries_everything 60s
  check "a node that has missed an apply is named" misses_an_apply
}

part_joins() {
  lab add w2
  # Only UDP of the test's own, so that preflight has no reason to refuse the host.
  drop w2 prerouting 'iifname eth0 udp dport 7007 meta length > 1400'
  check "a join fails if its node loses large packets" refuses "networks.mtu" on w2 saltern join "$(saltern token create)"
  allow w2
  drop w1 forward ''
  check "mended, it joins although another node is broken" on w2 saltern join "$(saltern token create)"
  check "which validate names" names "reach each other" "w1 does not forward"
  allow w1
  check "nothing is left behind" leaves_nothing
}

# A CNI of the operator's: a bridge for the node's range, in an IPv6 cluster.
own_cni() {
  on cp1 sysctl -qw net.ipv6.conf.all.forwarding=1
  put cp1 /etc/cni/net.d/10-own.conflist <<EOF
{"cniVersion": "1.0.0", "name": "own", "plugins": [{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$(of_node cp1 '.pod_cidrs[0]')"}}]}
EOF
}

part_families() {
  up --workers 1 --family dual --cni vxlan
  check "a dual-stack cluster passes" tries_everything 30s
  dropping "a fault in its second family is named" w1 forward 'meta nfproto ipv6' "reach each other" "at fd00:233"
  dropping "and so is a closed tunnel" w1 input 'udp dport 4789' "reach each other" "UDP 4789"
  up --workers 0 --family ipv6 --cni none
  check "without a CNI, nothing is said to work" refuses "A pod starts: not known" saltern validate
  own_cni
  check "with one of the operator's, an IPv6 cluster passes" tries_everything 90s
}

(($#)) || set -- pods network tidy joins families
if [[ $1 != families ]]; then
  up --workers 1
  must "a new cluster passes at once" tries_everything
fi
for part; do "part_$part"; done
