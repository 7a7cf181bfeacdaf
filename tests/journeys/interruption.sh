#!/bin/bash
# Bootstrap and join are cut again and again, and the same command finishes them, with the same keys.
# Usage: [SALTERN_SEED=N] interruption.sh [PART...]. A part is one bootstrap or join, with its cuts.
# A cut counts only if its event had not happened when the watch began, its victims were running, and the
# master logged the join's end after it.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

seed=${SALTERN_SEED:-1}
home=/var/lib/saltern/agent
started=/run/systemd/units/invocation
landed=0 workers=0 members=1 is_bare=true

# A point is an event and its victims, as `tests/lab ambush` takes them. @ is the node that is being set
# up, and the seed draws a number from each range.
part() {
  case $1 in
    store) cut_bootstrap '@:bootstrap:1-6 @:bootstrap' '@:master:1-2 @:master' '@:master:1-2 @' \
      "@:$home/key.json @:bootstrap @:master" '@:agent:1-3 @:agent' ;;
    files) cut_bootstrap "@:$home/plan.json @:master" '@:agent:2-6 @:agent' \
      '@:master:1-4 @:master @:agent @:bootstrap' '@:agent:1-4 @' ;;
    founding) cut_bootstrap "@:$started:etcd.service @:master" '@:master:1-3 @:master @:agent' ;;
    etcd) cut_bootstrap '@:/var/lib/etcd/member @' "@:$started:kube-apiserver.service @:agent" \
      '@:master:1-4 @:master' '@:/var/log/pods/kube-system_coredns* @:master @:bootstrap' ;;
    api) cut_bootstrap "@:$started:kube-apiserver.service @" '@:master:2-5 @:master @:agent' \
      '@:/var/log/pods/kube-system_coredns* @' ;;
    enrolling) cut_join worker '@:join:1-2 @:join' 'cp1:master:1 cp1:master' "@:$home/enrollment.json @" ;;
    plan) cut_join worker "@:$home/plan.json cp1:master" '@:agent:1-4 @:agent' \
      'cp1:master:1-2 cp1:master @:agent' ;;
    transfer) cut_join worker "@:$home/blobs/* @" '@:agent:2-4 @:agent' "@:$started:kubelet.service cp1:master" ;;
    leader) cut_join worker '@:/etc/kubernetes/kubelet.conf cp1' 'cp1:master:1 @:agent @:join' ;;
    kubelet) cut_join worker "@:$started:kubelet.service @" 'cp1:master:1 cp1:master' ;;
    learner) cut_join member '@:/var/lib/etcd/saltern-member cp1:master' 'cp1:master:1-3 @:agent' \
      "@:$started:kube-apiserver.service @" ;;
    promotion) cut_join member "@:$started:etcd.service @" 'cp1:master:1-2 cp1:master' \
      "@:$started:kube-apiserver.service cp1:master @:agent" ;;
    *) echo "error: there is no part $1, only: ${parts[*]}" >&2 && exit 2 ;;
  esac
}
parts=(store files founding etcd api enrolling plan transfer leader kubelet learner promotion)

cut_bootstrap() {
  $is_bare || up --bare --workers 0
  is_bare=false workers=0 members=1
  node=cp1 command=(bootstrap.sh --config /root/cluster.yaml)
  cut_and_finish "$@"
}

# Usage: cut_join worker|member POINT... The token is good for one use.
cut_join() {
  local roles=worker
  if $is_bare; then must "cp1 is bootstrapped" on cp1 bootstrap.sh --config /root/cluster.yaml; fi
  is_bare=false
  if [[ $1 == worker ]]; then node=w$((++workers)); else node=cp$((++members)) roles=control-plane,etcd,worker; fi
  lab add "$node"
  command=(saltern join "$(saltern token create --roles $roles)")
  cut_and_finish "${@:2}"
}

cut_and_finish() {
  local point before=$failed
  running='' stopped=''
  rm -f "$scratch"/{keys,command,finished}
  for point; do
    point=$(drawn "${point//@/$node}")
    lie_in_wait "$point"
    check "cut: ${point#* }, $(sed -n 's/^struck [0-9]* //p' "$scratch/ambush")" has_struck "$point"
    ((failed == before)) || break
  done
  if [[ -n $stopped ]]; then lab start "$stopped"; fi
  note_keys
  wait "$running" || true
  check "the same command finishes $node" on "$node" timeout 300 "${command[@]}"
  ((failed == before)) || { tail -n 40 "$scratch/command" && return; }
  check "every cut came before the work was done" were_midway
  ((failed > before)) || landed=$((landed + $#))
  check "the cluster is healthy" is_healthy
  check "the keys are the same" keys_are_the_same
  check "a highstate changes nothing" changes_nothing
  check "no draft of a file is left" no_drafts_are_left
}

# The same seed gives a point the same number, whichever parts are run.
drawn() {
  local point=$1 sum
  if [[ $point =~ ^([^ /]+:)([0-9]+)-([0-9]+)( .*)$ ]]; then
    read -r sum _ < <(cksum <<<"$seed ${point//$node/@}")
    point=${BASH_REMATCH[1]}$((BASH_REMATCH[2] + sum % (BASH_REMATCH[3] - BASH_REMATCH[2] + 1)))${BASH_REMATCH[4]}
  fi
  echo "$point"
}

is_alive() { [[ -n $1 ]] && kill -0 "$1" 2>/dev/null; }
awaits() { is_alive "$ambush" && ! grep -q "^$1" "$scratch/ambush"; }

# Plays the operator until the ambush has struck: switches the node on, and runs the command again.
lie_in_wait() {
  local words
  read -ra words <<<"$1"
  : >"$scratch/ambush"
  lab ambush "${words[@]}" &>>"$scratch/ambush" &
  ambush=$!
  while awaits armed; do sleep 0.02; done
  if [[ -n $stopped ]]; then lab start "$stopped"; fi
  stopped=''
  note_keys
  while awaits struck && [[ ! -e $scratch/finished ]]; do
    if ! is_alive "$running"; then
      { on "$node" timeout 300 "${command[@]}" && touch "$scratch/finished"; } &>>"$scratch/command" &
      running=$!
    fi
    sleep 0.1
  done
  if awaits struck; then return; fi
  if wait "$ambush"; then echo over >>"$scratch/ambush"; fi
  if [[ ${words[1]} != *:* ]]; then stopped=${words[1]}; fi
}

has_struck() { echo "$1" && cat "$scratch/ambush" && grep -qx over "$scratch/ambush"; }

# The master's log has the time at which a join of this node first succeeded.
were_midway() {
  local struck_at done_at
  read -r _ struck_at _ < <(grep ^struck "$scratch/ambush")
  done_at=$(on cp1 journalctl --unit saltern-master --output json --all |
    jq -sr --arg line "done: join $node " 'map(select(.MESSAGE | if type == "array" then implode else . end
      | contains($line)))[0].__REALTIME_TIMESTAMP')
  echo "the last cut came at $struck_at, and the join was done at $done_at"
  [[ $done_at != null ]] && ((struck_at < done_at))
}

# A line for each key that exists by now. The store holds the CA, and is known by its inode and birth.
# shellcheck disable=SC2016 # The node's shell expands it.
keys() {
  local host
  for host in cp1 "$node"; do
    on "$host" sh -c 'cd /etc/kubernetes 2>/dev/null
      sha256sum "$0"/key.json encryption.yaml pki/ca.crt pki/etcd/ca.crt pki/*.key pki/*/*.key
      stat -c "%n %i %w" /var/lib/saltern/master/store.db; true' $home 2>/dev/null | sed "s/^/$host /"
  done
}

# A node may lose its power meanwhile.
note_keys() { keys >>"$scratch/keys" || true; }

keys_are_the_same() {
  keys | sort -u >"$scratch/keys-now"
  grep -q store.db "$scratch/keys"
  same '' "$(sort -u "$scratch/keys" | comm -23 - "$scratch/keys-now")"
}

is_healthy() {
  is_well
  same "$(seq -s ' ' -f cp%g $members)" "$(etcd_members)"
}

no_drafts_are_left() {
  local host
  for host in cp1 "$node"; do
    prints '' on "$host" find /etc /opt /usr/local/bin /var/lib/saltern /var/lib/kubelet -maxdepth 4 \
      '(' -name '.saltern-*' -o -name '.tmp*' ')'
  done
}

echo "SALTERN_SEED=$seed"
(($#)) || set -- "${parts[@]}"
up --bare --workers 0
for name; do
  echo "-- $name"
  part "$name"
done
echo "$landed cuts landed midway"
