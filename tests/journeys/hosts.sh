#!/bin/bash
# Hosts that have been lived in: each becomes a working node, or is refused before any change.
#
#   hosts.sh [PART...]     refusals (what preflight tries), belongings (what is kept aside and given back),
#                          units (those that will not stay up) and rules (what a firewall or networkd removes)
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

units=/etc/systemd/system

bootstrap() { on cp1 timeout 120 bootstrap.sh --config /root/cluster.yaml; }
# shellcheck disable=SC2120 # The options are optional.
join() { on w1 timeout "${limit:-90}" saltern join "$(saltern token create)" "$@"; }
is_untouched() {
  lacks "$1" /opt/saltern /etc/kubernetes /var/lib/saltern &&
    prints '' on "$1" find /etc /opt /run /usr/local /var -name '.saltern-*'
}

# Usage: refused NODE TEXT... The node's bootstrap or join fails, says each text, and changes nothing.
refused() {
  local said text command=join
  [[ $1 != cp1 ]] || command=bootstrap
  if said=$($command 2>&1); then echo "$said" && return 1; fi
  echo "$said"
  for text in "nothing was changed" "${@:2}"; do holds "$text" "$said"; done
  is_untouched "$1"
}

# Usage: firewall NODE HOOK RULES. Replaces the node's table `inet site`.
firewall() {
  on "$1" nft "table inet site; delete table inet site
    table inet site { chain rules { type filter hook $2 priority 0; $3; }; }"
}
no_firewall() { on "$1" nft delete table inet site; }

# Drops all but what the manual says to open.
strict_firewall() {
  on "$1" nft -f - <<'NFT'
table inet strict {
  chain input {
    type filter hook input priority 0; policy drop
    ct state established,related accept
    iif lo accept
    meta l4proto { 1, 58 } accept # ICMP
    iif eth0 ip saddr 192.0.2.0/24 tcp dport { 6443, 10250 } accept
    iif eth0 ip saddr 192.0.2.0/24 udp dport { 4506, 4789 } accept
    iifname { "saltern0", "saltern-vx" } accept
  }
  chain forward {
    type filter hook forward priority 0; policy drop
    iifname "saltern0" accept
    oifname "saltern0" accept
  }
}
NFT
}

odd_file_systems() {
  on w1 sh -ec 'mkdir -p /opt/cni /var/lib/containerd /etc/cni
    mount -t tmpfs -o noexec tmpfs /opt/cni
    mount -t tmpfs -o ro tmpfs /etc/cni
    mount -t tmpfs -o nr_inodes=2 tmpfs /var/log
    mount --bind /srv /var/lib/containerd
    chmod 700 /opt'
  refused w1 'run programs from /opt/cni/bin' 'write in /etc/cni/net.d' 'write in /var/log/pods' \
    'mount overlayfs' "user reach /opt/saltern"
}

read_only_usr() {
  on w1 sh -ec 'mount --rbind /usr /usr; mount -o remount,bind,ro /usr'
  refused w1 'write in /usr/local/bin: Read-only'
}

leftovers() {
  on w1 sh -ec 'mkdir -p /var/lib/kubelet /var/lib/containerd/io.containerd.metadata.v1.bolt
    touch /var/lib/kubelet/cpu_manager_state /var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db
    nft "table ip filter { chain FORWARD { type filter hook forward priority 0; policy drop; }; }"
    useradd saltern-proxy; systemd-run --quiet --unit theirs --uid saltern-proxy sleep 600'
  refused w1 cpu_manager_state io.containerd.metadata 'table ip filter' 'to pods on other nodes' 'user saltern-proxy runs'
}

works_behind_firewalls() {
  serve web cp1
  serve client w1
  eventually 30 reaches client web
  reaches web client "$(pod_addresses client | cut -d' ' -f2)"
}

refusals() {
  up --bare --workers 1 --family dual --cni vxlan
  on cp1 cp /root/cluster.yaml /root/good.yaml
  on cp1 sh -c 'echo "api: {vip: [192.0.2.21, \"2001:db8:1::21\"]}
nodes: {cp1: {dataDirs: {etcd: /srv/private/etcd}}}" >>/root/cluster.yaml; mkdir -m 700 /srv/private'
  firewall cp1 input 'iifname eth0 udp dport 4506 drop; tcp dport 10259 reject'
  check "bootstrap refuses a taken VIP, a private data directory and closed ports" refused cp1 \
    'api.vip 192.0.2.21 is in use' 'api.vip 2001:db8:1::21 is in use' 'reach /srv/private/etcd' '4506 from other nodes' '10259 on this host'
  no_firewall cp1
  on cp1 sh -c 'cp /root/good.yaml /root/cluster.yaml; chmod 700 /usr/local/bin/saltern'
  strict_firewall cp1
  must "with a private binary and a strict firewall that lets the cluster through, it works" bootstrap
  check "and can be run again" bootstrap

  check "file systems that are noexec, read-only, full, odd or private are refused together" odd_file_systems
  on w1 sh -c 'umount -l /opt/cni /etc/cni /var/log /var/lib/containerd; chmod 755 /opt'
  check "so is a read-only /usr" read_only_usr
  on w1 umount -l /usr
  check "and what Docker, a kubelet and a user of the host's have left" leftovers
  on w1 sh -c 'systemctl stop theirs; nft delete table ip filter; rm -r /var/lib/kubelet /var/lib/containerd'

  firewall w1 output 'udp dport 4789 drop; tcp dport 6443 reject; meta nfproto ipv6 oifname "saltern0" tcp dport 8080 drop'
  check "a rule on the way out is found, in either family" refused w1 '4789 to 192.0.2.11' '6443 to 192.0.2.11' 'to its pods'
  no_firewall w1
  firewall cp1 output 'ip daddr 192.0.2.21 tcp dport 10250 drop; ip daddr 192.0.2.21 udp dport 4789 drop'
  check "so is one on the master's host" refused w1 'cannot reach TCP port 10250' 'cannot reach UDP port 4789'
  firewall cp1 input 'ip saddr 192.0.2.21 tcp dport 6443 reject with tcp reset'
  check "and one there that rejects this host" refused w1 '192.0.2.11:6443 answers the master'
  no_firewall cp1
  lab outside ip address add 2001:db8:1::21/64 dev segment0 nodad
  check "an address that another machine has too is refused" refused w1 '2001:db8:1::21 is in use'
  lab outside ip address delete 2001:db8:1::21/64 dev segment0

  strict_firewall w1
  must "with all that mended, w1 joins" join
  check "and can join again" join
  check "pods work behind both firewalls" works_behind_firewalls
}

furnish() {
  on w1 sh -ec "umask 077; mkdir -p /etc/containerd /opt/cni/bin /var/lib/kubelet $units/kubelet.service.d
    for file in /etc/containerd/config.toml /opt/cni/bin/bridge /var/lib/kubelet/config.yaml /usr/local/bin/ctr \
      $units/kubelet.service.d/site.conf; do echo '# the site' >\$file; done
    chmod 755 /opt/cni
    printf '[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n' |
      tee $units/containerd.service $units/saltern-proxy.service $units/saltern-agent.service
    systemctl enable saltern-proxy; systemctl mask kube-proxy
    useradd --create-home --shell /bin/bash saltern-proxy"
}

inventory() {
  on w1 sh -c "find /etc/containerd /opt/cni /var/lib/kubelet/config.yaml /usr/local/bin $units \
    \\( -type d -printf '%p %m %u\n' \\) -o -printf '%p %m %u %s %l\n' | sort; getent passwd saltern-proxy"
}

# Usage: killed_at PATH PROCESS COMMAND... Runs the command, and kills w1's process as the path appears.
killed_at() {
  lab ambush "w1:$1" "w1:$2" &
  "${@:3}" || true
  wait $!
}

names_what_it_keeps() {
  local said text
  said=$(join 2>&1) || { echo "$said" && return 1; }
  for text in /opt/cni/bin/bridge.before-saltern saltern-agent.service.before-saltern 'user saltern-proxy' site.conf; do
    holds "$text" "$said"
  done
}

belongings() {
  local before
  up --bare --workers 1
  must "cp1 bootstraps" bootstrap
  must "w1 has files, units and a user of its own in saltern's places" furnish
  before=$(inventory)
  limit=8 must "its agent is killed as it moves one, and then the join" killed_at /etc/containerd/config.toml.before-saltern agent join
  must "the join is run again, and names them" names_what_it_keeps
  check "a highstate changes nothing" changes_nothing w1
  on w1 timeout --signal KILL 1 saltern reset --yes >/dev/null 2>&1 || true
  must "a reset is killed, and run again" on w1 saltern reset --yes
  check "the host has all of them back" same "$before" "$(inventory)"
}

# Usage: beside UNIT SCRIPT. Has the unit run the script beside its program, where no state looks.
beside() {
  on w1 mkdir -p "/run/systemd/system/$1.service.d"
  put w1 /run/beside.sh <<<"$2"
  put w1 "/run/systemd/system/$1.service.d/beside.conf" <<<$'[Service]\nExecStartPost=+/bin/sh /run/beside.sh'
  on w1 systemctl daemon-reload
}

# Usage: fails_soon TEXT COMMAND...
fails_soon() {
  local began=$SECONDS
  refuses "$@"
  ((SECONDS - began < 30))
}

units() {
  local checkpoint=/var/lib/kubelet/cpu_manager_state broken='{"policyName":"static","defaultCpuSet":"0-1","checksum":1}'
  up --bare --workers 1
  must "cp1 bootstraps" bootstrap
  on w1 mkdir -p /var/lib/kubelet
  put w1 $checkpoint <<<"$broken"
  check "a join ends with the error of a kubelet that keeps exiting" fails_soon checkpoint join --skip-check leftovers
  check "so does a highstate" fails_soon checkpoint saltern highstate w1
  on w1 rm $checkpoint
  must "with the cause mended, the join goes on" join

  on w1 systemctl stop kube-proxy
  # shellcheck disable=SC2016 # The node's shell expands it.
  beside kube-proxy 'echo >>/run/starts; [ "$(wc -l </run/starts)" -gt 2 ] || kill -KILL $MAINPID'
  check "a unit that exits twice and then stays up fails nothing" saltern highstate w1
  check "it did exit twice" prints 2 on w1 systemctl show --value --property NRestarts kube-proxy
  on cp1 sed -i 's|^      imageGCHigh.*|&\n      tlsCipherSuites: [NO_SUCH_CIPHER]|' /root/cluster.yaml
  check "an apply ends with the error of the unit that it broke" fails_soon NO_SUCH_CIPHER apply
}

host_port_answers() { says port lab outside curl -sS --max-time 1 "http://$(in_url "$(lab address w1 "$1")"):8088/"; }
# From the pod itself, as there may be no API to ask.
from_pod() { on w1 nsenter --net --target "$(on w1 pgrep -f 'httpd.*-p 8088')" curl -sS --max-time 1 "http://$(in_url "$1")/"; }

all_works() {
  local address
  host_port_answers 4 && host_port_answers 6 || return
  for address in $service; do says web from_pod "$address" || return; done
  on w1 nft list chain inet saltern postrouting && prints 1 on w1 sysctl -n net.ipv4.ip_forward
}

# Usage: survives COMMAND... The command runs on w1.
survives() {
  on w1 "$@"
  sleep 1
  eventually 10 all_works
}

start_host_port_pod() {
  kubectl apply -f - <<YAML
{apiVersion: v1, kind: Pod, metadata: {name: port}, spec: {nodeName: w1, containers: [{name: c, image: "$busybox",
  ports: [{containerPort: 8088, hostPort: 8088}], command: [sh, -c, "echo port >/tmp/index.html; exec httpd -f -p 8088 -h /tmp"]}]}}
YAML
  kubectl wait --for condition=Ready --timeout 60s pod/port
}

rules() {
  local service
  up --workers 1 --family dual
  must "a Service and a pod with a host port start" eval 'serve web cp1; start_host_port_pod'
  service=$(service_addresses web)
  must "both work" eventually 30 all_works
  on cp1 systemctl stop saltern-master

  check "with the master down, they outlast a restart of nftables" survives systemctl restart nftables
  check "a flush while the agent is stopped" survives sh -c 'systemctl stop saltern-agent; nft flush ruleset; systemctl start saltern-agent'
  check "emptied tables" survives nft 'flush table ip kube-proxy; flush table ip6 cni_hostport; flush table inet saltern'
  check "lost routes, addresses and settings" survives sh -c 'ip route flush proto 83; ip address flush dev saltern0 scope global
    sysctl -q net.ipv4.ip_forward=0 net.bridge.bridge-nf-call-iptables=0'
  put w1 /etc/systemd/network/10-eth0.network <<<"[Match]
Name=eth0
[Network]
Address=$(lab address w1 4)/24
Address=$(lab address w1 6)/64
IPv6AcceptRA=no"
  put w1 /etc/systemd/network/99-all.network <<<$'[Match]\nName=!lo'
  check "and a restart of systemd-networkd that manages every link" survives sh -c 'systemctl restart systemd-networkd; sleep 2
    networkctl reconfigure eth0'
  on cp1 systemctl stop kube-apiserver
  check "with the API down too, they outlast a flush" survives nft flush ruleset
  check "and another" survives nft flush ruleset
  on cp1 systemctl start kube-apiserver saltern-master
  check "a Service that is made afterwards works" eval 'serve later w1; eventually 60 reaches port later'
  check "a highstate changes nothing" eventually 30 changes_nothing w1
}

(($#)) || set -- refusals belongings units rules
for part; do "$part"; done
