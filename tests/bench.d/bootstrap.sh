# shellcheck shell=bash disable=SC2154 # tests/bench sets the shared variables.
# From booted nodes to a cluster. Both sides stop their clocks by the same tests, which prove the work.

bench_bootstrap() {
  local run token
  for ((run = 1; run <= runs; run++)); do
    boot --bare --workers 1
    timed dns ours until_dns saltern_init
    token=$(on cp1 saltern token create)
    time_join ours on w1 saltern join "$token"
    time_kubelet_alone
    time_kubernetes_alone
    if $alone; then continue; fi

    # Its nodes have their packages, and their images on disk: it pays only for importing those.
    boot --kubeadm --bare --workers 1
    timed dns peer until_dns quietly lab kubeadm cp1
    time_join peer lab kubeadm w1
  done
}

bench_five() {
  local run
  for ((run = 1; run <= runs; run++)); do
    boot --bare --control-planes 3 --workers 2
    timed five ours found_five
    quietly on cp1 saltern validate
    on cp1 sed -i 's/^\( *\)imageGCHighThresholdPercent:.*/&\n\1maxPods: 100/' cluster.yaml
    timed rolling ours quietly on cp1 saltern apply cluster.yaml
    quietly on cp1 kubectl wait --for 'jsonpath={.status.capacity.pods}=100' node/{cp1,cp2,cp3,w1,w2}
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

# Usage: time_join SIDE COMMAND... The clock stops once the command has returned and w1 is Ready.
time_join() {
  local watch=/run/w1-is-ready
  quietly on cp1 systemd-run --setenv KUBECONFIG=/etc/kubernetes/admin.conf sh -c "kubectl get nodes --watch |
    { grep -q '^w1 *Ready' && date +%s.%N >$watch; }"
  sleep 1
  timed join "$1" until_ready $watch "${@:2}"
  record ready "$1" "$(on cp1 cat $watch | awk -v began="$(<"$scratch/began")" '{printf "%.3f", $1 - began}')"
}

# Usage: until_ready FILE COMMAND... Runs the command, then waits for that file on cp1.
until_ready() {
  echo "$EPOCHREALTIME" >"$scratch/began"
  quietly "${@:2}"
  quietly on cp1 timeout 120 sh -c "until test -s $1; do sleep 0.02; done"
}
