#!/bin/bash
# The networks that real sites have: access lists, their own DNS, odd hosts, leftovers and late addresses.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/knot.bash
source "$(dirname "$0")/knot.bash"

friend=198.51.100.1
stranger=203.0.113.9
late_address=192.0.2.77
# Nothing listens there.
bogus_proxy=({http,https,all}_proxy=http://127.0.0.1:9 {HTTP,HTTPS}_PROXY=http://127.0.0.1:9)

{
  api_section 192.0.2.11
  cat <<YAML
access:
  api: [198.51.100.0/24, "::/0"]
  ssh: [198.51.100.0/24, 198.51.100.0/25, "::/0"]
nodes:
  w2: {addresses: $late_address}
YAML
} >"$scratch/extra.yaml"
up --bare --workers 2 --config-extra "$scratch/extra.yaml"

# Usage: bootstrap_from SSH-CLIENT
bootstrap_from() {
  on cp1 env SSH_CONNECTION="$1 50000 192.0.2.11 22" bootstrap.sh --config /root/cluster.yaml
}

# Usage: fetch_from SOURCE URL
fetch_from() { lab outside curl -sSk --connect-timeout 2 --interface "$1" "$2"; }

# Prints the comments of a node's states.
comments() { on cp1 saltern highstate "$1" --out json | jq -r '.[][].comment'; }

is_untouched() { on "$1" test ! -e /opt/saltern -a ! -e /etc/kubernetes; }

# An IPv4-only host, with a stand-in for sshd.
on cp1 sysctl -q net.ipv6.conf.{all,default}.disable_ipv6=1
on cp1 sh -c 'mkdir /srv/door && echo open >/srv/door/index.html'
on cp1 systemd-run --quiet busybox httpd -f -p 22 -h /srv/door
lab outside ip address add "$stranger/32" dev segment0
api=https://192.0.2.11:6443/readyz ssh=http://192.0.2.11:22/

must "the site's DNS server starts" start_knot
check "before there are rules, a stranger reaches SSH" eventually 10 says open fetch_from $stranger $ssh
check "rules that would lock the operator out are refused" refuses $stranger bootstrap_from $stranger
check "and nothing has changed" is_untouched cp1
must "cp1 bootstraps from an allowed address" bootstrap_from $friend
check "::/0 is left out with a note" says "left out ::/0" comments cp1
check "an allowed client reaches the API" says ok fetch_from $friend $api
check "and SSH" says open fetch_from $friend $ssh
check "another does not reach the API" refuses "(28)" fetch_from $stranger $api
check "nor SSH" refuses "(28)" fetch_from $stranger $ssh
check "the name has an A record and no AAAA record" eventually 30 records_are 192.0.2.11 ''

on cp1 nft insert rule inet saltern access_api accept
check "an edited rule lets the stranger in" says ok fetch_from $stranger $api
check "a highstate runs" on cp1 saltern highstate cp1
check "and shuts the door again" refuses "(28)" fetch_from $stranger $api

# A host with a past.
on w1 ip route add 10.233.200.0/24 via 192.0.2.1
on w1 systemd-run --quiet --unit squatter busybox httpd -f -p 10250
on w1 sh -c 'mkdir -p /etc/cni/net.d && echo {} >/etc/cni/net.d/05-old.conflist'
token=$(on cp1 saltern token create)

# shellcheck disable=SC2120 # The options are optional.
join_w1() { on w1 env "${bogus_proxy[@]}" saltern join "$token" "$@"; }

finds_all_at_once() {
  local said
  said=$(join_w1 2>&1) && return 1
  holds 10.233.200.0/24 "$said" && holds 10250 "$said" && holds 05-old.conflist "$said"
}

check "preflight reports the route, the port and the CNI together" finds_all_at_once
check "an override covers only its own check" refuses 10250 join_w1 --skip-check routes
check "and nothing has changed" is_untouched w1
on w1 systemctl stop squatter
on w1 rm /etc/cni/net.d/05-old.conflist

# What must just work.
lab nic w1
on w1 ip route delete default
on w1 systemctl set-environment "${bogus_proxy[@]}"
on w1 hostname W1
on w1 sh -c 'echo nameserver 127.0.0.53 >/etc/resolv.conf; echo "/swap.img none swap sw 0 0" >>/etc/fstab'

must "w1 joins with two NICs, no default route and a bogus proxy" join_w1 --skip-check routes
check "its address is the one in controlPlane" same "$(lab address w1)" \
  "$(kubectl get node w1 -o 'jsonpath={.status.addresses[?(@.type=="InternalIP")].address}')"
check "its swap is out of fstab" says "#saltern-swap# /swap.img" on w1 cat /etc/fstab
must "a pod starts on cp1" serve web cp1
must "a pod starts on w1" serve client w1
check "one reaches the other by DNS name" eventually 60 reaches client web
check "w1 itself reaches a Service" says web on w1 curl -sS --max-time 5 "http://$(service_addresses web)/"
check "and the API by its name, through the firewall" says ok \
  on w1 curl -sS --cacert /etc/kubernetes/pki/ca.crt "https://$api_name:6443/readyz"

# An address that comes late.
on w2 saltern join "$(on cp1 saltern token create)" >"$scratch/late" 2>&1 &
joining=$!
check "w2 waits for its address, and says so" eventually 60 grep -F $late_address "$scratch/late"
check "while the others go on" changes_nothing w1
on w2 ip address add $late_address/24 dev eth0
status=0
wait $joining || status=$?
check "the join ends well once the address is there" same 0 $status
check "w2 is Ready" eventually 60 is_ready w2
check "validate finds nothing wrong" on cp1 saltern validate --wait 60s

on cp1 systemctl start nftables
check "a highstate puts back what the host's firewall flushed as it started" on cp1 saltern highstate cp1
on cp1 systemctl reload nftables
check "the rules outlast a reload of the host's own" eventually 5 refuses "(28)" fetch_from $stranger $api
on cp1 systemctl restart nftables
check "and a restart" eventually 5 refuses "(28)" fetch_from $stranger $api
on w1 ip route flush proto 83
check "lost routes come back unasked" eventually 10 says "via 192.0.2.11" on w1 ip route show proto 83

# The only control-plane node moves. It keeps its old address too, as the DNS server is there.
on cp1 ip address add 192.0.2.111/24 dev eth0
configure nodes cp1 '{addresses: [192.0.2.111]}'
must "cp1 is given a new address" apply
check "the API's record follows" records_are 192.0.2.111 ''
check "and the API answers there" says ok fetch_from $friend https://192.0.2.111:6443/readyz
check "the cluster is well" is_well
