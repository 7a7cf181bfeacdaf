# shellcheck shell=bash disable=SC2154 # tests/lab sets the shared variables.
# The switch, in a namespace of its own with no way out, and the nodes' cables to it.
# Each host has a number, which ends its addresses on both segments.

switch=saltern-$lab_name
ipv4_prefixes=(192.0.2. 198.51.100.)
ipv6_prefixes=(2001:db8:1:: 2001:db8:2::)
switch_number=1
vip_number=10

namespace_of() { echo "$switch:$1"; }

# The lab's families, the primary one first.
families() {
  case $(<"$lab/family") in
    ipv4) echo 4 ;;
    ipv6) echo 6 ;;
    dual) echo 4 6 ;;
    dual6) echo 6 4 ;;
  esac
}

# Usage: address_at NUMBER FAMILY [SEGMENT]
address_at() {
  if (($2 == 4)); then echo "${ipv4_prefixes[${3:-0}]}$1"; else echo "${ipv6_prefixes[${3:-0}]}$1"; fi
}

# Prints the commands for `ip -batch` that bring an interface up. Usage: configure DEVICE NUMBER SEGMENT
configure() {
  local family
  printf 'link set %s address 02:00:00:00:%02x:%02x up\n' "$1" "$3" "$2"
  for family in $(families); do
    case $family in
      4) echo "address add $(address_at "$2" 4 "$3")/24 dev $1" ;;
      6) echo "address add $(address_at "$2" 6 "$3")/64 dev $1 nodad" ;;
    esac
  done
}

create_switch() {
  local segment
  ip netns add "$switch"
  for segment in 0 1; do
    echo "link set lo up"
    echo "link add segment$segment type bridge mcast_snooping 0"
    configure "segment$segment" $switch_number $segment
  done | ip -n "$switch" -batch -
}

remove_switch() { [[ ! -e /run/netns/$switch ]] || ip netns delete "$switch"; }

# The switch's ends of a node's cables, one for each segment it is on.
ports_of() {
  echo "port$(number_of "$1")-0"
  [[ ! -e $lab/nodes/$1/second-nic ]] || echo "port$(number_of "$1")-1"
}

# Usage: lay_cable NODE SEGMENT
lay_cable() {
  local number namespace
  number=$(number_of "$1") namespace=$(namespace_of "$1")
  ip -n "$switch" link add "port$number-$2" up master "segment$2" type veth peer name "eth$2" netns "$namespace"
  configure "eth$2" "$number" "$2" | ip -n "$namespace" -batch -
}

# The namespace is new at each boot: as on a real machine, no route or rule outlives the power.
plug_in() {
  local namespace port family
  namespace=$(namespace_of "$1")
  ip netns add "$namespace"
  # A new namespace inherits the host's IPv4 settings, which would hide a node's failure to set its own.
  ip netns exec "$namespace" tee /proc/sys/net/ipv4/ip_forward <<<0 >/dev/null
  ip -n "$namespace" link set lo up
  for port in $(ports_of "$1"); do lay_cable "$1" "${port#*-}"; done
  for family in $(families); do
    ip -n "$namespace" route add default via "$(address_at $switch_number "$family")"
  done
}

unplug() {
  local namespace port
  namespace=$(namespace_of "$1")
  for port in $(ports_of "$1"); do ip -n "$switch" link delete "$port" 2>/dev/null || true; done
  [[ ! -e /run/netns/$namespace ]] || ip netns delete "$namespace"
}

lab_address() {
  local number all
  all=$(families)
  local family=${2:-${all%% *}}
  [[ " $all " == *" $family "* ]] || misuse "this lab's nodes have no IPv$family address"
  case $1 in
    vip) number=$vip_number ;;
    outside) number=$switch_number ;;
    *) must_exist "$1" && number=$(number_of "$1") ;;
  esac
  address_at "$number" "$family"
}

lab_nic() {
  must_run "$1"
  [[ ! -e $lab/nodes/$1/second-nic ]] || return 0
  touch "$lab/nodes/$1/second-nic"
  lay_cable "$1" 1
}

# The node keeps its carrier and its addresses, and hears nothing.
lab_cut() {
  local port
  must_run "$1"
  for port in $(ports_of "$1"); do ip -n "$switch" link set "$port" nomaster; done
}

lab_mend() {
  local port
  must_run "$1"
  for port in $(ports_of "$1"); do ip -n "$switch" link set "$port" master "segment${port#*-}"; done
}

lab_outside() {
  [[ $1 != --operator ]] || as_operator "${@:2}"
  exec nsenter --net="/run/netns/$switch" env -u http_proxy -u https_proxy -u all_proxy \
    -u HTTP_PROXY -u HTTPS_PROXY -u ALL_PROXY "$@"
}
