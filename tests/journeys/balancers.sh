#!/bin/bash
# LoadBalancer addresses in both families: who gets one, and which node answers for it.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/addons.bash
source "$(dirname "$0")/addons.bash"

pool='[192.0.2.200 - 192.0.2.202, "2001:db8:1::200/126"]'

# Usage: service NAME APP [MORE-OF-THE-SPEC]
service() {
  kubectl apply -f - <<<"{apiVersion: v1, kind: Service, metadata: {name: $1},
    spec: {type: LoadBalancer, selector: {app: $2}, ports: [{port: 80, targetPort: 8080}], ${3:-}}}"
}

# Usage: holders ADDRESS [NODE]
holders() {
  local node
  for node in ${2:-$(lab nodes)}; do if [[ $(on "$node" ip -brief address 2>/dev/null) == *" $1/"* ]]; then echo "$node"; fi; done
}

has_one_holder() { holders "$1" | wc -l | grep -x 1; }

a_bad_pool_is_refused() {
  configure networks loadBalancers "$(lab address w1)-192.0.2.199"
  refuses "an address of w1" apply
  configure networks loadBalancers 10.96.0.0/24
  refuses "overlaps networks.services" apply
  configure networks loadBalancers 192.0.2.1-192.0.2.3
  refuses "192.0.2.1 by the machine" apply
  configure networks loadBalancers '"2001:db8:1::1"'
  refuses "2001:db8:1::1 by the machine" apply
}

both_families_answer() {
  local address
  service web web 'ipFamilyPolicy: RequireDualStack'
  eventually 10 prints "192.0.2.200 2001:db8:1::200" balanced web
  for address in $(balanced web); do eventually 10 prints web fetch "$address" && has_one_holder "$address"; done
}

the_client_is_seen() {
  service local web 'externalTrafficPolicy: Local, loadBalancerIP: 192.0.2.202'
  eventually 10 says "$(lab address outside)" fetch 192.0.2.202 80 cgi-bin/who
  prints w2 holders 192.0.2.202
}

a_full_pool_is_an_event() {
  service theirs web 'loadBalancerClass: lab.invalid/other'
  service third web && eventually 10 prints 192.0.2.201 balanced third
  service fourth web && eventually 10 has_event service/fourth loadBalancers
  exits 1 balanced theirs
  kubectl delete service third
  eventually 10 prints 192.0.2.201 balanced fourth
}

# Usage: answers_within SECONDS ADDRESS...
answers_within() {
  local began=$SECONDS address
  for address in "${@:2}"; do eventually "$1" prints web fetch "$address"; done
  ((SECONDS - began <= $1))
}

# Usage: move_to NODE. Has it answer for the Service web, by cordoning the others for a moment.
move_to() {
  local others address
  mapfile -t others < <(lab nodes | grep -vx "$1")
  kubectl cordon "${others[@]}"
  for address in 192.0.2.200 2001:db8:1::200; do eventually 10 prints "$1" holders $address; done
}

one_answers_after_a_partition() {
  move_to w1
  lab cut w1
  answers_within 10 192.0.2.200 2001:db8:1::200
  sleep 5
  lab mend w1
  for address in 192.0.2.200 2001:db8:1::200; do
    eventually 2 has_one_holder $address
    answers_within 3 $address
  done
  kubectl uncordon cp1 w2
}

a_restart_interrupts_nothing() {
  local node before
  before=$(holders 192.0.2.200)
  for node in cp1 w1 w2; do on $node systemctl restart saltern-addons && prints web fetch 192.0.2.200; done
  sleep 6
  prints "$before" holders 192.0.2.200
}

a_drain_moves_it_first() {
  local began=$SECONDS
  move_to w1
  kubectl uncordon cp1 w2
  saltern node remove w1 &
  while kill -0 $! 2>/dev/null; do fetch 192.0.2.200 || fetch 192.0.2.200; done
  wait $!
  prints '' holders 192.0.2.200 w1
  ((SECONDS - began < 60))
}

the_only_control_plane_dies() {
  kubectl cordon w2
  for address in 192.0.2.200 2001:db8:1::200; do eventually 10 prints cp1 holders $address; done
  lab stop cp1
  answers_within 10 192.0.2.200 2001:db8:1::200
}

up --workers 2 --family dual
check "a pool that has a node, a Service's range or a live machine is refused" a_bad_pool_is_refused
configure networks loadBalancers "$pool"
must "a good one is applied" apply
must "a pod runs" eval 'pod web w2 && are_ready web'
check "a Service gets an address of each family, for which one node answers" both_families_answer
check "the node's own ports are closed there" refuses "timed out" fetch 192.0.2.200 10250
check "an address can be asked for, and Local keeps the client's" the_client_is_seen
check "a full pool is an Event, and another class is left alone" a_full_pool_is_an_event
configure networks loadBalancers 192.0.2.201-192.0.2.202
check "a smaller pool names who would lose an address, and asks" refuses "default/web, at 192.0.2.200" saltern apply /root/cluster.yaml
configure networks loadBalancers 192.0.3.0/28
check "one on no node's network gets a note" says "on no node's network" saltern apply /root/cluster.yaml --test
check "a highstate changes nothing" changes_nothing
check "a restart of saltern-addons interrupts nothing" a_restart_interrupts_nothing
check "after a partition, one node answers" one_answers_after_a_partition
check "a drain moves the address first" a_drain_moves_it_first
lab stop w1
check "when the only control plane dies, another node answers within 10 s" the_only_control_plane_dies
