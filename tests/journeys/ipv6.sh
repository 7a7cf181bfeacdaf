#!/bin/bash
# An IPv6-only cluster with routed pods, and a dual-stack one with VXLAN. Each keeps its name in a real DNS server.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/knot.bash
source "$(dirname "$0")/knot.bash"

# Usage: cluster FAMILY CNI
cluster() {
  api_section 2001:db8:1::11 >"$scratch/extra.yaml"
  up --bare --workers 1 --family "$1" --cni "$2" --config-extra "$scratch/extra.yaml"
  must "the site's DNS server starts" start_knot
  must "cp1 bootstraps" on cp1 bootstrap.sh --config /root/cluster.yaml
  must "w1 joins" on w1 saltern join "$(on cp1 saltern token create)"
  must "a pod starts on cp1" serve web cp1
  must "a pod starts on w1" serve client w1
}

# Usage: families_are "6 4" ADDRESSES
families_are() { same "$1" "$(sed -E 's/[^ ]*:[^ ]*/6/g; s/[^ ]*\.[^ ]*/4/g' <<<"$2")"; }

# Larger than any MTU, so that a wrong one shows.
carries_large_packets() {
  kubectl exec web -- dd if=/dev/zero of=/tmp/large bs=1024 count=256
  same 262144 "$(kubectl exec client -- timeout 20 wget -qO- "http://$(in_url "$1")/large" | wc -c)"
}

api_answers_by_name() { says ok on w1 curl -sS --cacert /etc/kubernetes/pki/ca.crt "https://$api_name:6443/readyz"; }

# Usage: traffic_flows "6 4"
traffic_flows() {
  local address
  check "pods have addresses of the families $1" families_are "$1" "$(pod_addresses web)"
  check "and so have Services" families_are "$1" "$(service_addresses web)"
  for address in $(pod_addresses web); do
    check "a pod reaches another node's at $address" eventually 30 reaches client web "$address"
    check "also with large packets" carries_large_packets "$address"
  done
  for address in $(service_addresses web); do
    check "a pod reaches the Service at $address" eventually 30 reaches client web "$address"
    check "and so does the host" says web on w1 curl -sS --max-time 5 "http://$(in_url "$address")/"
  done
  check "a pod finds a Service by its DNS name" eventually 60 reaches client web
  check "and so does one on the other node" eventually 60 reaches web client
  check "the API's name resolves on w1, and is in the certificate" api_answers_by_name
  check "validate finds nothing wrong" on cp1 saltern validate --wait 60s
  check "a highstate changes nothing" changes_nothing
}

cluster ipv6 routed
traffic_flows 6
check "the name has an AAAA record and no A record" eventually 30 records_are '' "$(lab address cp1 6)"
check "saltern dns prints it" says "$(lab address cp1 6)" on cp1 saltern dns
check "no IPv4 route was made" same '' "$(on w1 ip -4 route show proto 83)"

cluster dual6 vxlan
traffic_flows '6 4'
check "the name has a record of each family" eventually 30 records_are "$(lab address cp1 4)" "$(lab address cp1 6)"
check "the API answers over IPv4 too" says ok \
  on w1 curl -sS --cacert /etc/kubernetes/pki/ca.crt "https://$(lab address cp1 4):6443/readyz"

lab stop w1
lab start w1
check "after a power cut the tunnel comes back with no help" eventually 180 reaches web client
