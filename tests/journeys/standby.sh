#!/bin/bash
# Three masters: the leader dies, freezes and loses etcd, and the cluster is managed throughout.
# Usage: standby.sh [SECTION...], of: sharing power frozen outage takeover roles full disaster pair
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/addons.bash
source "$(dirname "$0")/addons.bash"

masters=(cp1 cp2 cp3)

# Usage: leader [NODE]. As that master sees it.
leader() { on "${1:-cp1}" saltern status --out json | jq -er .leader; }
leader_is_not() { local now && now=$(leader "$2") && [[ $now != "$1" ]]; }
standby_of() { if [[ $1 == cp2 ]]; then echo cp3; else echo cp2; fi; }

all_are_ready() {
  on "${1:-cp1}" saltern status --out json |
    jq -e '{masters, etcd, away: [.nodes[] | select(.connected | not) | .name]}
      | ., (.away == [] and all(.masters[], .etcd[]; .problem == null))'
}

# Usage: token_names NODE
token_names() { on "$1" saltern token list --out json | jq -r '[.[].name // empty] | sort | join(" ")'; }

stop_etcd() {
  local node
  for node in "${masters[@]}"; do
    on "$node" sh -c 'systemctl stop --no-block etcd; systemctl kill --signal KILL etcd; systemctl stop etcd'
  done
}

join_masters() {
  local node joins=() join
  for node in cp2 cp3; do
    on $node saltern join "$(saltern token create --roles master,control-plane,etcd,worker)" &
    joins+=($!)
  done
  for join in "${joins[@]}"; do wait "$join"; done
}

nothing_is_readable_in_etcd() {
  etcdctl cp1 get --prefix /saltern/ --keys-only | grep /saltern/log/
  etcdctl cp1 get --prefix /saltern/ >"$scratch/stored"
  exits 1 grep -aE 'PRIVATE KEY|CERTIFICATE|control-plane' "$scratch/stored"
  # Nor is it merely compressed: each zstd frame begins with these bytes.
  LC_ALL=C exits 1 grep -aqP '\x28\xb5\x2f\xfd' "$scratch/stored"
}

# Usage: motd NODE TEXT. Gives that master a tree that puts the text in a file on every node.
motd() {
  on "$1" mkdir -p /etc/saltern/states
  put "$1" /etc/saltern/states/top.sls <<<"base: {'*': [motd]}"
  put "$1" /etc/saltern/states/motd.sls <<<"/etc/greeting: {file.managed: [contents: $2]}"
}

sharing() {
  check "nothing that the masters share is readable in etcd" nothing_is_readable_in_etcd
  check "a standby's status names the leader" prints cp1 leader cp2
  check "a token made on one standby is listed on the other" \
    eval 'on cp2 saltern token create --name made-on-cp2; says made-on-cp2 token_names cp3'
  motd cp1 hello
  check "a highstate runs from a standby" on cp3 saltern highstate
  check "standbys get the leader's tree" eventually 10 says hello on cp2 cat /etc/saltern/states/motd.sls
  check "and its cluster.yaml" prints "$(on cp1 cat /root/cluster.yaml)" on cp2 cat /etc/saltern/cluster.yaml
  motd cp2 mine
  check "a highstate on a standby with an edited tree is refused" refuses "has edits" on cp2 saltern highstate
  motd cp1 welcome
  check "when the leader's tree changes" saltern highstate cp1
  check "the edit is moved aside" eventually 10 says mine on cp2 cat /etc/saltern/states.edited-1/motd.sls
  check "a highstate brings the change everywhere" saltern highstate
}

power() {
  local old joining
  old=$(leader)
  save shared:1 text
  must "an image is added" saltern image add image.tar.gz
  for node in cp2 cp3; do
    check "$node gets a copy" eventually 20 prints "$(on cp1 ls /var/lib/saltern/master/images)" on $node ls /var/lib/saltern/master/images
  done
  lab add w1
  on w1 saltern join "$(saltern token create)" &>"$scratch/join" &
  joining=$!
  must "w1 gets its plan" on w1 timeout 60 sh -c 'until [ -e /var/lib/saltern/agent/plan.json ]; do sleep 0.02; done'
  lab stop "$old"
  check "the leader is powered off in the middle of the join" kill -0 $joining
  wait $joining || echo "exit $?" >>"$scratch/join"
  must "the join completes" says "w1 has joined" cat "$scratch/join"
  check "under another leader" leader_is_not "$old" "$(standby_of "$old")"
  lab start "$old"
  must "the old leader comes back" eventually 120 all_are_ready "$old"
  check "as a standby" leader_is_not "$old" "$old"
  check "w1 is Ready" eventually 60 is_ready w1
  check "and has the image" has_image w1 shared:1
  check "the new leader renders the same plans" eventually 30 changes_nothing
}

frozen() {
  local old writing status=0
  old=$(leader)
  on "$old" systemctl kill --kill-whom main --signal STOP saltern-master
  on "$old" saltern token create --name ghost &>"$scratch/ghost" &
  writing=$!
  must "a frozen leader is replaced" eventually 60 leader_is_not "$old" "$(standby_of "$old")"
  on "$old" systemctl kill --kill-whom main --signal CONT saltern-master
  wait $writing || status=$?
  check "thawed, it fails the write that was waiting for it" same 1 $status
  must "and stands by" eventually 60 all_are_ready "$old"
  check "the write is nowhere" eval "token_names $old >$scratch/names; exits 1 grep ghost $scratch/names"
}

outage() {
  local node
  stop_etcd
  # shellcheck disable=SC2016 # The node's shell expands it.
  on cp3 sh -c 'rm /etc/kubernetes/pki/etcd/peer.crt $(find /opt/saltern -type f -name etcd)'
  check "without etcd, the master says so" eventually 30 says "etcd is down" saltern status
  check "and makes no token" refuses "changes nothing" saltern token create
  check "and adopts no config" refuses "changes nothing" apply
  for node in "${masters[@]}"; do on "$node" systemctl restart saltern-master; done
  must "one master serves even after all have restarted" eventually 60 prints true of_node cp3 .connected
  check "a preview is of that repair too" says "last released" eval 'saltern highstate --test || true'
  must "a highstate repairs etcd from the released plans" says "last released" saltern highstate
  must "and the masters share again" eventually 60 all_are_ready
  check "so tokens are made" saltern token create
}

takeover() {
  local old new
  old=$(leader)
  new=$(standby_of "$old")
  on "$old" systemctl stop saltern-master
  stop_etcd
  must "a standby takes over without etcd" says "raised the epoch" on "$new" saltern takeover
  check "and decides alone" on "$new" saltern token create --name decided-alone
  check "all agents follow it" eventually 30 on "$new" saltern run '*' true
  must "its highstate starts etcd and the old leader" on "$new" saltern highstate
  must "which stands by" eventually 60 all_are_ready "$old"
  check "under the master that took over" prints "$new" leader "$old"
  must "with etcd up, a takeover only moves the lead" says "leads now" on "$old" saltern takeover
  check "what was decided alone has reached the others" says decided-alone token_names "$old"
  check "all is well again" eventually 60 all_are_ready "$old"
}

roles() {
  must "cp1 leads" eval 'saltern takeover; eventually 60 all_are_ready'
  configure nodes cp1 '{roles: [control-plane, etcd, worker]}'
  check "the leader cannot give up its role" refuses "saltern takeover" apply
  configure nodes cp1 '{roles: [master, control-plane, etcd, worker]}'
  configure nodes cp3 '{roles: [control-plane, etcd, worker]}'
  must "a standby can" apply
  check "its store and its unit are gone" lacks cp3 /var/lib/saltern/master /etc/systemd/system/saltern-master.service
  configure nodes cp3 '{roles: [master, control-plane, etcd, worker]}'
  must "it gets the role back" apply
  check "and stands by again" eventually 60 all_are_ready cp3
}

# With data that no compaction gives back.
etcd_fills_up() {
  local number
  head -c 1000000 /dev/zero | tr '\0' x >"$scratch/megabyte"
  for number in {1..60}; do etcdctl cp1 put "filler-$number" <"$scratch/megabyte" || break; done
  eventually 10 says NOSPACE etcdctl cp1 alarm list
}

full() {
  must "cp1 leads" eval 'saltern takeover; eventually 60 all_are_ready'
  configure kubernetes etcd '{extraArgs: {quota-backend-bytes: "25000000"}}'
  must "etcd gets a small quota" apply
  must "and fills up" etcd_fills_up
  configure kubernetes etcd '{extraArgs: {quota-backend-bytes: "250000000"}}'
  check "a larger quota cannot be recorded there" refuses "saltern takeover" apply
  must "after a takeover it is applied" eval 'saltern takeover; apply'
  must "the alarm is lifted" saltern etcd reclaim
  check "and the masters share again" eventually 60 all_are_ready
}

disaster() {
  local node file
  must "cp1 leads" eval 'saltern takeover; eventually 60 all_are_ready'
  must "a backup is made" saltern backup /root/all.backup
  for file in all.backup cluster.yaml; do on cp1 cat "/root/$file" >"$scratch/$file"; done
  saltern token create --name after-the-backup >/dev/null
  for node in cp2 cp3; do lab stop $node; done
  lab wipe cp1
  for file in all.backup cluster.yaml; do lab copy cp1 "$scratch/$file" "/root/$file"; done
  must "a blank machine is restored" says "The cluster is restored" saltern restore all.backup
  for node in cp2 cp3; do lab start $node & done
  wait
  must "the former standbys come back, and stand by" eventually 150 eval 'all_are_ready && prints "cp1 cp2 cp3" etcd_members'
  check "under the restored master" prints cp1 leader cp2
  check "without what they alone knew" prints '' token_names cp2
}

pair() {
  must "cp1 leads" eval 'saltern takeover; eventually 60 all_are_ready'
  sed '/^  cp3: /d' <(on cp1 cat /root/cluster.yaml) | put cp1 /root/cluster.yaml
  must "a master is removed, which leaves two" eval 'apply; saltern node remove cp3 --skip-drain'
  configure kubernetes etcd '{extraArgs: {heartbeat-interval: "900"}}'
  check "a flag that takes etcd's quorum, and so the store, is rolled back" refuses "serving again" apply
  check "and the masters share again" eventually 60 all_are_ready
}

up --bare --control-planes 3 --workers 0
must "cp1 bootstraps" on cp1 bootstrap.sh --config /root/cluster.yaml
must "two more masters join" join_masters
must "and stand by" eventually 30 all_are_ready
(($#)) || set -- sharing power frozen outage takeover roles full disaster pair
for section; do "$section"; done
