#!/bin/bash
# Full disks, lost packets, a partition, a master that restarts under load, and truncated files.
# Usage: faults.sh [PART...], of: disks loss partition restarts truncation
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

state=/var/lib/saltern
store=$state/master/store.db
no_space='No space left on device'
workers=0

bootstrap() { on cp1 bootstrap.sh --config /root/cluster.yaml "$@"; }
keys() { on cp1 sha256sum /etc/kubernetes/pki/{ca.crt,sa.key} && saltern node pending | grep -oE '[0-9a-f]{64}'; }

# Sets `node` and `token`.
new_worker() {
  node=w$((++workers))
  lab add $node
  token=$(saltern token create)
}

# shellcheck disable=SC2120 # The options are optional.
join() { on "$node" timeout 150 saltern join "$token" "$@"; }

# shellcheck disable=SC2016 # The node's shell expands it.
small_disk() { on "$1" sh -c 'mkdir -p "$0" && mount -t tmpfs -o mode=755,size="$1" tmpfs "$0"' "$2" "$3"; }
resize() { on "$1" mount -o "remount,size=$3" "$2"; }
fill() { resize "$1" "$2" "$(on "$1" df --output=used -k "$2" | tail -n 1 | xargs)k"; }

# The store's log may have room left in it, so this writes until it has none.
# shellcheck disable=SC2016 # The node's shell expands it.
use_up_the_store() { on cp1 sh -c 'for _ in $(seq 1000); do saltern token create >/dev/null || exit; done'; }

drift_stays_whole() {
  local before runs
  before=$(on "$node" cat /etc/containerd/config.toml) runs=$(unit_runs "$node")
  refuses "$no_space" saltern highstate "$node"
  same "$before" "$(on "$node" cat /etc/containerd/config.toml)"
  same "$runs" "$(unit_runs "$node")"
}

disks() {
  fill cp1 $state
  check "with the master's disk full, a token is refused, with the remedy" refuses "free some space" use_up_the_store
  check "and so is a highstate" refuses "free some space" saltern highstate
  check "status still answers" says cp1 saltern status
  on cp1 systemctl restart saltern-master || true
  resize cp1 $state 4g
  must "with room again, the master goes on by itself" eventually 30 saltern token create

  new_worker
  small_disk "$node" $state 8m
  small_disk "$node" /etc/containerd 1m
  check "preflight refuses a node with no room" refuses "free some space" join
  check "a join that fills the disk says so" refuses "$no_space" join --skip-check disk
  resize "$node" $state 4g
  must "with room, the same command finishes it" join
  on "$node" sh -c 'echo "# drift" >>/etc/containerd/config.toml'
  fill "$node" /etc/containerd
  check "a repair on a full disk says so, and leaves the file and its unit alone" drift_stays_whole
  resize "$node" /etc/containerd 1m
  on "$node" rm $state/agent/plan.json
  fill "$node" $state
  check "so does one that cannot keep its plan" drift_stays_whole
  resize "$node" $state 4g
  check "with room, a highstate repairs it" says config.toml saltern highstate "$node"
}

# Each way, as the packets pass the node's own interface.
lose_packets() {
  on "$node" nft -f - <<EOF
table inet journey {
  chain input { type filter hook input priority -300; iifname eth0 numgen random mod 100 < 20 counter drop; }
}
EOF
  on cp1 nft -f - <<EOF
table inet journey {
  chain input {
    type filter hook input priority -300; ip saddr $(lab address "$node") numgen random mod 100 < 20 counter drop
  }
}
EOF
}

loss() {
  local host
  new_worker
  lose_packets
  check "with 20% of the packets lost each way, a node joins" join
  check "and a highstate reaches it" changes_nothing "$node"
  for host in cp1 "$node"; do
    check "$host did drop packets" eval "on $host nft list table inet journey | grep -E 'packets [1-9][0-9]{2}'"
    on "$host" nft delete table inet journey
  done
}

partition() {
  local ambush joining
  new_worker
  lab ambush "$node:$state/agent/blobs/*" "$node:cable" &>"$scratch/ambush" &
  ambush=$!
  eventually 20 grep -q armed "$scratch/ambush"
  join &>"$scratch/join" &
  joining=$!
  wait $ambush || { cat "$scratch/ambush" && false; }
  must "cut off while it fetches the bundle, a node is seen to be away" eventually 30 prints false of_node "$node" .connected
  check "and has not joined" prints joining of_node "$node" .stage
  check "a highstate serves the rest" changes_nothing cp1
  lab mend "$node"
  wait $joining || echo "exit $?" >>"$scratch/join"
  check "once the partition heals, the join finishes with no help" says "$node has joined" cat "$scratch/join"
}

# Runs highstates and makes tokens side by side, and notes each token that it was given.
# shellcheck disable=SC2016 # The node's shell expands it.
load() {
  on cp1 sh -c 'touch /run/load
    keep() { while [ -e /run/load ]; do "$@" || sleep 0.1; done; }
    keep saltern highstate cp1 >/dev/null & keep saltern highstate --test >/dev/null &
    keep sh -c "saltern token create && sleep 0.05" >/root/tokens; wait' 2>/dev/null
}

no_token_is_lost() {
  on cp1 cut -d. -f2 /root/tokens | sort >"$scratch/given"
  (($(wc -l <"$scratch/given") >= 5))
  same '' "$(saltern token list --out json | jq -r 'keys[]' | sort | comm -13 - "$scratch/given")"
}

restarts() {
  local runs joining number
  runs=$(unit_runs cp1 | grep -v saltern-master)
  new_worker
  load &
  join &>"$scratch/join" &
  joining=$!
  eventually 60 on "$node" test -e $state/agent/plan.json
  for number in 3 12; do
    check "under highstates, tokens and a join, the master is killed" lab ambush cp1:master:$number cp1:master
  done
  eventually 30 saltern status >/dev/null
  check "and restarted" on cp1 systemctl restart saltern-master
  wait $joining || echo "exit $?" >>"$scratch/join"
  on cp1 rm /run/load
  wait
  check "the join finishes with no help" says "$node has joined" cat "$scratch/join"
  check "every token that was handed out is kept" no_token_is_lost
  check "the jobs that were cut are listed as interrupted" says interrupted saltern jobs --out json
  check "no other unit has restarted" same "$runs" "$(unit_runs cp1 | grep -v saltern-master)"
}

# Usage: store_is_refused SIZE. The log goes too, as it would otherwise make up for the lost pages.
store_is_refused() {
  local before
  on cp1 systemctl stop saltern-master
  on cp1 sh -c "cp /root/store/store.db $store && rm -f $store-* && truncate --size $1 $store"
  before=$(on cp1 sha256sum $store)
  refuses "is unusable" bootstrap
  refuses "saltern restore" on cp1 timeout 10 saltern master
  same "$before" "$(on cp1 sha256sum $store)"
}

missing_store_is_refused() {
  on cp1 systemctl stop saltern-master
  on cp1 rm $store
  refuses "new keys would not fit" bootstrap
  lacks cp1 $store
}

truncation() {
  local size
  on cp1 truncate --size 1000 $state/agent/plan.json
  check "a truncated plan is refused, with the remedy" refuses "plan.json is damaged: run highstate" \
    on cp1 saltern call state.apply
  check "a highstate replaces it, and changes nothing else" changes_nothing cp1
  check "and the node can use it again" on cp1 saltern call state.apply

  on cp1 systemctl stop saltern-master
  on cp1 sh -c "mkdir /root/store && cp $store* /root/store"
  for size in 5000 0; do
    check "a store cut to $size bytes is refused, and left as it is" store_is_refused $size
  done
  check "nor is a missing store made anew" missing_store_is_refused
  check "the cluster serves meanwhile" is_ready cp1
  on cp1 sh -c "rm -f $store-* && cp /root/store/* $state/master"
  must "with the store put back, bootstrap finds all as it was" bootstrap
}

(($#)) || set -- disks loss partition restarts truncation
up --bare --workers 0
small_disk cp1 $state 8m
check "a bootstrap that fills the master's disk says so" refuses "$no_space" bootstrap --skip-check disk
resize cp1 $state 4g
must "with room, the same command finishes it" bootstrap
first_keys=$(keys)
for part; do
  case $part in disks | loss | partition | restarts | truncation) ;; *) echo "error: there is no part $part" >&2 && exit 2 ;; esac
  echo "-- $part"
  "$part"
  must "the cluster is healthy" is_well
  check "a highstate changes nothing" changes_nothing
  check "the keys are the same" same "$first_keys" "$(keys)"
done
