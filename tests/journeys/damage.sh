#!/bin/bash
# One highstate mends any mix of damage. DAMAGE_SEED repeats a run, and DAMAGE_ROUNDS sets its length.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/damage.bash
source "$(dirname "$0")/damage.bash"

seed=${DAMAGE_SEED:-$RANDOM} rounds=${DAMAGE_ROUNDS:-6}
echo "DAMAGE_SEED=$seed DAMAGE_ROUNDS=$rounds"

# Usage: draw NAME BOUND. A number below the bound that depends only on the seed and the name.
draw() { echo $((16#$(sha256sum <<<"$seed $1" | cut -c 1-8) % $2)); }

# Usage: mix ROUND. Each kind is in it with a chance of one to five tenths.
mix() {
  local kind tenths=$((1 + $(draw "$1" 5)))
  for kind in "${all_kinds[@]}"; do
    if (($(draw "$1 $kind" 10) < tenths)); then echo "$kind"; fi
  done
}

pods_are_served() {
  kubectl delete pod web --ignore-not-found
  serve web w1
  eventually 90 reaches client web
}

# Usage: mends SECONDS KIND... In those seconds, components notice the damage and some of them exit.
mends() {
  must "damage, left for $1 s: ${*:2}" inflict "${@:2}"
  sleep "$1"
  must "  one highstate mends it" saltern highstate
  must "  the next is empty" changes_nothing
  must "  a new pod is served through its Service" pods_are_served
}

up --workers 1
must "a pod starts on each node" eval 'serve web w1; serve client cp1'
saltern pillar w1 --out json >"$scratch/pillar"

# The scheduler loses its lease, and exits about when the highstate ends.
mends 3 delete_all_keys stop_api_and_etcd

for ((round = 1; round <= rounds; round++)); do
  mapfile -t kinds < <(mix $round)
  mends "$(draw "$round pause" 8)" "${kinds[@]}"
done
