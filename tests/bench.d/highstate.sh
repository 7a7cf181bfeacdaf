# shellcheck shell=bash disable=SC2154 # tests/bench sets the shared variables.
# The same trees through each side's master and agent, onto the same disk. The clock is around the
# operator's command. Ours also checks all the built-in states of a worker, each time.

files=500
sites=/var/lib/sites
# Runs that take milliseconds are noisier, so each counts this many times.
repeats=5
# Seconds without a job, after which a daemon is idle.
rest=12

bench_highstate() {
  local run repeat master agent
  $alone || gather_salt
  boot --workers 1
  quietly on cp1 kubectl --namespace kube-system rollout status --timeout 120s deployment/coredns
  for ((repeat = 1; repeat <= runs * repeats; repeat++)); do
    timed_on cp1 empty ours saltern highstate cp1 --out json
    jq -e '[.[][]] | length > 50 and all(.result and .changes == {})' "$scratch/output" >/dev/null ||
      fail "the highstate of cp1 was not empty"
    timed_on cp1 builtin ours saltern highstate w1 --out json
  done

  lay_trees cp1 /etc/saltern
  for ((run = 1; run <= runs; run++)); do
    apply_twice ours cp1 /etc/saltern $repeats saltern highstate w1 --out json
  done
  for ((run = 1; run <= runs; run++)); do
    time_reading_alone
    time_disk_alone
  done
  time_variants
  for ((run = runs + 1; run <= 2 * runs; run++)); do time_one_file; done
  if ! $alone; then
    start_salt
    for ((run = 1; run <= runs; run++)); do
      apply_twice peer w1 /etc/salt 1 "$salt/venv/bin/salt" --timeout 300 w1 state.highstate --out json
      quietly on w1 diff --recursive "$sites.ours.$run" "$sites.peer.$run"
    done
  fi

  sleep $rest
  master=$(memory_of cp1 saltern-master)
  agent=$(for node in cp1 w1; do memory_of $node saltern-agent && echo; done | sort -g | tail -n 1)
  record master ours "$master"
  record agent ours "$agent"
  record heap ours "$(for node in cp1 w1; do memory_of $node saltern-agent Anonymous: && echo; done | sort -g | tail -n 1)"
  on w1 systemctl restart saltern-agent
  sleep $rest
  record started ours "$(memory_of w1 saltern-agent)"
  if $alone; then return; fi
  master=$(memory_of w1 salt-master)
  agent=$(memory_of w1 salt-minion)
  record master peer "$master"
  record agent peer "$agent"
}

# With nothing to change: the files alone, and then the whole highstate over a long and lossy link.
time_variants() {
  local repeat master node
  quietly on w1 cp -a "$sites.ours.$runs" $sites
  for ((repeat = 1; repeat <= runs * repeats; repeat++)); do
    timed_on cp1 alone ours saltern highstate w1 --sls sites --out json
    expect_changes 0
  done

  master=$(lab address cp1) node=$(lab address w1)
  lab copy w1 "$SALTERN_LOAD_BIN" /usr/local/bin/saltern-load
  quietly on w1 systemd-run --unit link saltern-load link "$node:14506" "$master:4506" 50 1
  on w1 nft "add table ip link; add chain ip link output { type nat hook output priority -110; };
    add rule ip link output ip daddr $master udp dport 4506 udp sport != 14506 dnat to $node:14506"
  reconnect_w1
  for ((repeat = 1; repeat <= runs * repeats; repeat++)); do
    timed_on cp1 far ours saltern highstate w1 --out json
    expect_changes 0
  done
  on w1 sh -c 'nft delete table ip link && systemctl stop link'
  reconnect_w1
  on w1 rm -r $sites
}

reconnect_w1() {
  on w1 systemctl restart saltern-agent
  quietly on cp1 saltern highstate w1
}

# Usage: lay_trees NODE FOLDER
lay_trees() { tar -C "$parts" -c states pillar | on "$1" tar -C "$2" -x --no-same-owner; }

# Usage: apply_twice SIDE MASTER FOLDER REPEATS COMMAND... Into an empty directory, then with nothing to change.
# Each run has a pillar of its own, so that no side has seen its files before.
apply_twice() {
  local repeat
  on "$2" tee "$3/pillar/run.sls" >/dev/null <<<"run: {number: $run, files: $files, directory: $sites}"
  on w1 mkdir $sites
  timed_on "$2" first "$1" "${@:5}"
  expect_changes $files
  for ((repeat = 1; repeat <= $4; repeat++)); do
    timed_on "$2" unchanged "$1" "${@:5}"
    expect_changes 0
  done
  (($(on w1 grep -rlx "# Run $run, for w1." $sites | wc -l) == files)) || fail "$1: the files are not all there"
  on w1 mv $sites "$sites.$1.$run"
}

expect_changes() {
  jq -e --argjson files $files --argjson changed "$1" '[.w1[]] | all(.result)
    and (map(select(.__sls__ == "sites")) | length == $files)
    and (map(select(.changes != {})) | length == $changed)' "$scratch/output" >/dev/null ||
    fail "expected $files good results and $1 changes, not: $(head -c 1000 "$scratch/output")"
}
