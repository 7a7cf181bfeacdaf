# shellcheck shell=bash disable=SC2154 # lib.sh sets the shared variables.
# Two clients that run throughout a change, for a lab with a VIP or with `api_hosts` set:
#
#   must "traffic flows" start_traffic
#   check "the change goes through" on cp1 saltern apply
#   check "no client noticed" stop_traffic
#
# One writes numbered objects to the API from outside. The other calls a replicated Service from a node.
# Each logs the time of every success, and a gap is the time between two of them.

traffic=$scratch/traffic
longest_allowed_ms=5000
# The writer goes on to the next of these when one fails it, as a load balancer would.
api_hosts=(vip)
# `check` hides what a passing command prints, and the gaps are to be seen either way.
exec {traffic_report}>&1

traffic_workload() {
  cat <<YAML
apiVersion: v1
kind: Namespace
metadata: {name: traffic}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: replicated, namespace: traffic}
spec:
  replicas: 2
  selector: {matchLabels: {app: replicated}}
  template:
    metadata: {labels: {app: replicated}}
    spec:
      terminationGracePeriodSeconds: 3
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: replicated}}}
      containers:
        - name: httpd
          image: $busybox
          imagePullPolicy: Never
          # As a container's first process it ignores SIGTERM, and so serves until the nodes have dropped it.
          command: [sh, -c, "echo served >/tmp/index.html; exec httpd -f -p 80 -h /tmp"]
---
apiVersion: v1
kind: Service
metadata: {name: replicated, namespace: traffic}
spec: {selector: {app: replicated}, ports: [{port: 80}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: replicated, namespace: traffic}
spec: {minAvailable: 1, selector: {matchLabels: {app: replicated}}}
YAML
}

# Usage: write_objects FOLDER LAB URL... It ends once FOLDER/on is gone.
write_objects() {
  local number=0 status=none config field urls=("${@:3}")
  cd "$1" || return
  while [[ -e on ]]; do
    # Rotations replace the credentials, so a client that is turned away takes the present ones.
    if [[ $status != 201 ]] && config=$("$2" on cp1 cat /etc/kubernetes/admin.conf); then
      for field in certificate-authority client-certificate client-key; do
        sed -n "s/^ *$field-data: //p" <<<"$config" | base64 --decode >"$field"
      done
    fi
    number=$((number + 1))
    status=$(curl --silent --noproxy '*' --connect-timeout 0.7 --max-time 1.5 --output /dev/null \
      --write-out '%{http_code}' --cacert certificate-authority --cert client-certificate --key client-key \
      --header 'Content-Type: application/json' "${urls[0]}/api/v1/namespaces/traffic/configmaps" \
      --data "{\"metadata\": {\"name\": \"write-$number\", \"labels\": {\"traffic\": \"write\"}}}")
    if [[ $status == 201 ]]; then echo "$EPOCHREALTIME write-$number" >>writes && sleep 0.25; fi
    [[ $status == 201 ]] || urls=("${urls[@]:1}" "${urls[0]}")
  done
  touch ended
}

# Usage: call_service URL
call_service() {
  while sleep 0.2; do
    if [[ $(curl --silent --max-time 0.7 "$1") == served ]]; then echo "$EPOCHREALTIME"; fi
  done
}

# Usage: start_traffic [NODE]. The node that calls the Service, by default the last, must stay on.
# shellcheck disable=SC2120 # The node is optional.
start_traffic() {
  local caller=${1:-$(lab nodes | tail -n 1)} service host urls=()
  for host in "${api_hosts[@]}"; do urls+=("https://$(in_url "$(lab address "$host")"):6443"); done
  rm -rf "$traffic" && mkdir "$traffic" && touch "$traffic/on" "$traffic/writes"
  echo "$caller" >"$traffic/caller"
  traffic_workload | kubectl apply -f -
  kubectl delete --raw '/api/v1/namespaces/traffic/configmaps?labelSelector=traffic' >/dev/null
  kubectl --namespace traffic rollout status --timeout 120s deployment/replicated
  service=$(kubectl --namespace traffic get service replicated -o 'jsonpath={.spec.clusterIP}')

  lab outside env LAB_NAME="$LAB_NAME" LC_ALL=C bash -c "$(declare -f write_objects); write_objects \"\$@\"" - \
    "$traffic" "$checkout/tests/lab" "${urls[@]}" </dev/null &>"$traffic/errors" {traffic_report}>&- &
  on "$caller" tee /root/caller >/dev/null <<<"$(declare -f call_service); call_service \"\$1\""
  on "$caller" rm -f /root/calls
  on "$caller" systemd-run --quiet --collect --unit traffic --property StandardOutput=append:/root/calls \
    bash /root/caller "http://$(in_url "$service")/"
  eventually 30 test -s "$traffic/writes"
  eventually 15 on "$caller" test -s /root/calls || {
    on "$caller" journalctl --unit traffic --unit kube-proxy --output cat --lines 20
    kubectl --namespace traffic get pods,endpointslices -o wide
    on "$caller" curl --silent --show-error --max-time 2 "http://$(in_url "$service")/"
    return 1
  }
}

# Usage: longest_gap END <LOG. In milliseconds. A client that never came back has its gap at the end.
longest_gap() {
  { cat && echo "$1"; } | LC_ALL=C awk 'NR > 1 && $1 - last > gap { gap = $1 - last } { last = $1 }
    END { printf "%d\n", gap * 1000 }'
}

# Fails if an acknowledged write is lost, or if either client went unserved for too long.
stop_traffic() {
  local caller end=${EPOCHREALTIME/,/.} api_gap service_gap lost
  caller=$(<"$traffic/caller")
  rm "$traffic/on"
  on "$caller" systemctl stop traffic
  on "$caller" cat /root/calls >"$traffic/calls"
  eventually 10 test -e "$traffic/ended"
  api_gap=$(longest_gap "$end" <"$traffic/writes")
  service_gap=$(longest_gap "$end" <"$traffic/calls")
  kubectl --namespace traffic get configmaps -o name | cut -d/ -f2 | sort >"$traffic/stored"
  lost=$(cut -d' ' -f2 "$traffic/writes" | sort | comm -23 - "$traffic/stored")
  echo "      API: $(wc -l <"$traffic/writes") writes, $(wc -w <<<"$lost") lost, longest gap $api_gap ms." \
    "Service: $(wc -l <"$traffic/calls") calls, longest gap $service_gap ms." >&"$traffic_report"
  same '' "$lost" && ((api_gap < longest_allowed_ms && service_gap < longest_allowed_ms))
}
