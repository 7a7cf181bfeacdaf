# shellcheck shell=bash disable=SC2154 # tests/bench sets the shared variables.
# From booted nodes to a cluster. Both sides stop their clocks by the same tests, which prove the work.

bench_bootstrap() {
  local run token
  for ((run = 1; run <= runs; run++)); do
    boot --bare --workers 1
    timed dns ours until_dns saltern_init
    token=$(on cp1 saltern token create)
    timed join ours until_ready quietly on w1 saltern join "$token"
    if $alone; then continue; fi

    # Its nodes have their packages, and their images on disk: it pays only for importing those.
    boot --kubeadm --bare --workers 1
    timed dns peer until_dns quietly lab kubeadm cp1
    timed join peer until_ready quietly lab kubeadm w1
  done
}

bench_five() {
  local run
  for ((run = 1; run <= runs; run++)); do
    boot --bare --control-planes 3 --workers 2
    timed five ours found_five
    quietly on cp1 saltern validate
  done
}

saltern_init() { quietly on cp1 bootstrap.sh --config /root/cluster.yaml; }

found_five() {
  local node roles joins=() join
  saltern_init
  for node in cp2 cp3 w1 w2; do
    roles=worker
    [[ $node != cp* ]] || roles=control-plane,etcd,worker
    on "$node" saltern join "$(on cp1 saltern token create --roles "$roles")" >>"$scratch/joins" 2>&1 &
    joins+=($!)
  done
  for join in "${joins[@]}"; do wait "$join" || fail "a node did not join: $(tail -n 40 "$scratch/joins")"; done
  quietly on cp1 kubectl wait --for condition=Ready node/{cp1,cp2,cp3,w1,w2}
}

# Runs a command, then waits until cluster DNS gives the API's address through its Service.
# shellcheck disable=SC2016 # The node's shell expands these.
until_dns() {
  "$@"
  on cp1 timeout 120 sh -c 'until [ "$(timeout 0.2 kdig +short @10.96.0.10 "$0" 2>/dev/null)" = 10.96.0.1 ]; do
    sleep 0.1; done' kubernetes.default.svc.cluster.local || fail "cluster DNS never answered"
}

# Runs a command, then waits until w1 is Ready.
until_ready() {
  "$@"
  quietly on cp1 timeout 120 sh -c 'until kubectl wait --for condition=Ready node/w1; do sleep 0.1; done'
}
