# shellcheck shell=bash
# What every journey sources. A journey is a script that brings a lab up and checks sentences:
#
#   up --workers 1
#   check "w1 is Ready" eventually 60 is_ready w1
#   check "a bad token is refused" refuses "token" on w1 saltern join nonsense
#
# A failed check is counted and the journey goes on; any other failed command ends it.
set -euo pipefail

checkout=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
export LAB_NAME=${LAB_NAME:-journey}
busybox=lab.invalid/busybox:1
# A folder for the journey's own files.
scratch=$(mktemp -d)
passed=0 failed=0 logs_shown=false

lab() { "$checkout/tests/lab" "$@"; }
on() { lab on "$@"; }
kubectl() { lab kubectl "$@"; }

# Starts afresh, with the options of `tests/lab up`, and those in LAB_OPTIONS.
up() {
  # shellcheck disable=SC2086 # Each option is a word.
  set -- "$@" ${LAB_OPTIONS:-}
  lab down
  must "the lab comes up${1+ with $*}" lab up "$@"
}

# Usage: must SENTENCE COMMAND... Like check, but the journey cannot go on without it.
must() {
  local before=$failed
  check "$@"
  ((failed == before)) || exit 1
}

# Usage: check SENTENCE COMMAND... The command's output is shown only if it fails.
# It runs in a subshell under `set -e`, so a function fails at its first failed line.
check() {
  local began=$SECONDS status
  set +e
  (
    set -e
    "${@:2}"
  ) >"$scratch/said" 2>&1
  status=$?
  set -e
  if ((status == 0)); then
    passed=$((passed + 1))
    echo "ok    $1 ($((SECONDS - began)) s)"
  else
    failed=$((failed + 1))
    echo "FAIL  $1 ($((SECONDS - began)) s, exit $status)"
    tail -n 60 "$scratch/said" | sed 's/^/      /'
    show_logs
  fi
}

# Usage: eventually SECONDS COMMAND... Prints only the last try's output.
# Here, in `refuses` and in `says`, bash suspends `set -e`: join a function's conditions with &&.
eventually() {
  local deadline=$((SECONDS + $1)) said
  until said=$("${@:2}" 2>&1); do
    if ((SECONDS >= deadline)); then
      printf '%s\nstill failing after %s s: %s\n' "$said" "$1" "${*:2}" >&2
      return 1
    fi
    sleep 0.3
  done
  printf '%s' "${said:+$said$'\n'}"
}

# Usage: refuses TEXT COMMAND... The command fails, and says TEXT.
refuses() {
  local said
  if said=$("${@:2}" 2>&1); then
    printf '%s\nthis should have failed: %s\n' "$said" "${*:2}" >&2
    return 1
  fi
  holds "$1" "$said"
}

# Usage: says TEXT COMMAND... The command succeeds, and says TEXT.
says() {
  local said
  said=$("${@:2}" 2>&1) || { echo "$said" >&2 && return 1; }
  holds "$1" "$said"
}

# Usage: holds TEXT LONGER-TEXT
holds() { [[ $2 == *"$1"* ]] || { printf '%s\nthis does not say: %s\n' "$2" "$1" >&2 && return 1; }; }

# Usage: same EXPECTED FOUND
same() { diff <(echo "$1") <(echo "$2"); }

is_ready() { says True kubectl get node "$1" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}'; }

# Usage: etcdctl NODE ARGUMENT...
etcdctl() {
  local pki=/etc/kubernetes/pki/etcd address
  address=$(lab address "$1")
  on "$1" etcdctl --endpoints "https://$(in_url "$address"):2379" --cacert $pki/ca.crt \
    --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key "${@:2}"
}

in_url() { if [[ $1 == *:* ]]; then echo "[$1]"; else echo "$1"; fi; }

# Prints each of the cluster's units on a node with the id of its run, which any restart changes.
unit_runs() {
  on "$1" systemctl show --property Id,InvocationID 'saltern-*.service' 'kube*.service' etcd containerd |
    paste -s | sed 's/\t\t/\n/g' | sort
}

# Usage: changes_nothing [TARGET]. A highstate ran states, and all of them passed without changes.
# shellcheck disable=SC2120 # The target is optional.
changes_nothing() {
  local report status=0
  report=$(on cp1 saltern highstate "$@" --out json) || status=$?
  same '' "$(jq '.[][] | select(.result != true or .changes != {})' <<<"$report")" &&
    jq -e '[.[][]] | length > 0' <<<"$report" && ((status == 0))
}

# Usage: serve NAME NODE. A pod on that node, and a Service, that answer "NAME" on port 80.
# The pod also logs "NAME is serving".
serve() {
  local manifest
  manifest=$(
    cat <<EOF
apiVersion: v1
kind: Pod
metadata: {name: $1, labels: {app: $1}}
spec:
  nodeName: $2
  terminationGracePeriodSeconds: 1
  containers:
    - name: httpd
      image: $busybox
      imagePullPolicy: Never
      command: [sh, -c, "echo $1 >/tmp/index.html; echo $1 is serving; exec httpd -f -p 80 -h /tmp"]
---
apiVersion: v1
kind: Service
metadata: {name: $1}
spec:
  selector: {app: $1}
  ipFamilyPolicy: PreferDualStack
  ports: [{port: 80}]
EOF
  )
  eventually 60 kubectl get serviceaccount default &&
    kubectl apply -f - <<<"$manifest" &&
    kubectl wait --for condition=Ready --timeout 120s "pod/$1"
}

# Usage: pod_addresses NAME, service_addresses NAME. One for each family, the primary one first.
pod_addresses() { kubectl get pod "$1" -o 'jsonpath={.status.podIPs[*].ip}'; }
service_addresses() { kubectl get service "$1" -o 'jsonpath={.spec.clusterIPs[*]}'; }

# Usage: reaches FROM-POD TO-POD [HOST]. By default, through the DNS name of TO-POD's Service.
reaches() {
  same "$2" "$(kubectl exec "$1" -- timeout 5 wget -qO- "http://$(in_url "${3:-$2.default.svc.cluster.local}")/")"
}

# Once, at the first failure: the last words of saltern, and of each unit that fails or keeps restarting.
show_logs() {
  local node unit
  if $logs_shown; then return; fi
  logs_shown=true
  for node in $(lab nodes 2>/dev/null); do
    for unit in saltern-{master,agent} $(on "$node" systemctl list-units --type service --plain --no-legend \
      --state failed,activating 2>/dev/null | cut -d' ' -f1); do
      on "$node" journalctl --quiet --no-pager --output cat --lines 20 --unit "$unit" 2>/dev/null |
        cut -c 1-300 | sed "s/^/      $node $unit: /" || true
    done
  done
}

finish() {
  local status=$?
  set +e
  if ((status != 0 && failed == 0)); then
    failed=1
    echo "FAIL  the journey broke off (exit $status)"
    show_logs
  fi
  if [[ ${LAB_KEEP:-} == 1 ]]; then
    echo "The lab is still up: LAB_NAME=$LAB_NAME tests/lab down"
  else
    lab down
  fi
  rm -rf "$scratch"
  echo "$passed passed, $failed failed"
  exit $((failed > 0 || passed == 0))
}
trap finish EXIT
trap 'exit 130' INT TERM
