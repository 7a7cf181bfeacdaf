# shellcheck shell=bash disable=SC2154 # tests/bench sets the shared variables.
# What NetworkPolicy, LoadBalancer addresses and local volumes cost. The peer is the same cluster with the
# policies' tables dormant, which takes their hooks out of the kernel.

simulated_pods=1000
simulated_policies=200

bench_addons() {
  local run node
  boot --workers 1
  record slack ours "$(on cp1 systemctl show --value --property ActiveEnterTimestampMonotonic saltern-addons containerd |
    xargs | awk '{print ($1 > $2 ? $1 - $2 : 0) / 1e6}')"
  quietly on cp1 sed -i '/^networks:/a\  loadBalancers: 192.0.2.200/30' /root/cluster.yaml
  quietly on cp1 saltern apply /root/cluster.yaml
  start_workloads
  sleep "$rest"
  record addons ours "$(for node in cp1 w1; do memory_of $node saltern-addons Private_ && echo; done | sort -g | tail -n 1)"

  for ((run = 1; run <= 2 * runs * repeats; run++)); do
    time_transfer 'flags dormant;' peer
    time_transfer '' ours
  done
  simulate
  for ((run = 1; run <= runs * repeats; run++)); do time_enforcement; done
  record loaded ours "$(memory_of w1 saltern-addons Private_)"
}

objects() { jq -n "{apiVersion: \"v1\", kind: \"List\", items: [$1]}"; }

start_workloads() {
  quietly lab kubectl apply -f - <<'YAML'
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: server}, spec: {accessModes: [ReadWriteOnce],
  resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: server, labels: {app: server}}, spec: {nodeSelector: {kubernetes.io/hostname: w1},
  volumes: [{name: v, persistentVolumeClaim: {claimName: server}}], containers: [{name: c, image: "lab.invalid/busybox:1",
  volumeMounts: [{name: v, mountPath: /v}], command: [sh, -c, "cd /v; echo >index.html; truncate -s 1G large; exec taskset 2 httpd -f -p 8080"]}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: client, labels: {app: client}}, spec: {nodeName: cp1,
  containers: [{name: c, image: "lab.invalid/busybox:1", command: [sleep, "9999"]}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: server}, spec: {type: LoadBalancer, selector: {app: server}, ports: [{port: 8080}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: pair}, spec: {podSelector: {},
  ingress: [{from: [{podSelector: {}}], ports: [{port: 8080}]}], egress: [{to: [{podSelector: {}}]}]}}
YAML
  quietly lab kubectl wait --for condition=Ready --timeout 120s pod/server pod/client
  server=$(lab kubectl get pod server -o 'jsonpath={.status.podIP}')
}

# Usage: time_transfer TABLE-FLAGS SIDE. A gibibyte from one node's pod to the other's, each on a core of its own.
time_transfer() {
  local node
  for node in cp1 w1; do
    on $node nft "add table inet saltern-policy { $1 }; add table bridge saltern-policy { $1 }"
    [[ $(on $node nft list ruleset | grep -c dormant || true) == $((${#1} ? 2 : 0)) ]] || fail "the tables did not take: $1"
  done
  record throughput "$2" "$(lab kubectl exec client -- time -f %e taskset 1 wget -qO /dev/null "http://$server:8080/large" 2>&1)"
}

# Pods of a node that does not exist, and policies that each let five of them reach the server.
simulate() {
  local pod="range($simulated_pods) | {apiVersion: \"v1\", kind: \"Pod\", metadata: {name: \"pod-\\(.)\"}"
  quietly lab kubectl create -f - <<<'{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "simulated"}}'
  objects "$pod, spec: {nodeName: \"simulated\", tolerations: [{operator: \"Exists\"}], containers: [{name: \"c\", image: \"none\"}]}}
    * {metadata: {labels: {group: \"\\(. % $simulated_policies)\"}}}" | quietly lab kubectl create -f -
  objects "$pod, status: {podIP: \"10.233.\\(100 + . / 250 | floor).\\(. % 250 + 2)\"}} | .status.podIPs = [{ip: .status.podIP}]" |
    quietly lab kubectl apply --server-side --subresource status -f -
  objects "range($simulated_policies) | {apiVersion: \"networking.k8s.io/v1\", kind: \"NetworkPolicy\", metadata: {name: \"policy-\\(.)\"},
    spec: {podSelector: {}, ingress: [{from: [{podSelector: {matchLabels: {group: \"\\(.)\"}}}], ports: [{port: (9000 + .)}]}]}}" |
    quietly lab kubectl create -f -
  sleep 5
  (($(on w1 nft list table inet saltern-policy | grep -oE '10\.233\.10[0-3]\.[0-9]+' | sort -u | wc -l) == simulated_pods)) ||
    fail "the simulated pods are not in the rules"
}

# From the start of kubectl until the host of cp1, which was shut out, has fetched a page.
time_enforcement() {
  ! on cp1 curl -sf --max-time 0.3 "http://$server:8080/" || fail "the server is open without a policy for it"
  # shellcheck disable=SC2016 # The node's shell expands these.
  timed_on cp1 enforcement ours timeout 20 sh -c 'echo "$1" | kubectl create -f - && until curl -sf --connect-timeout 0.02 "$0"; do :; done' \
    "http://$server:8080/" '{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "open"},
      "spec": {"podSelector": {}, "ingress": [{}]}}'
  quietly lab kubectl delete networkpolicy open
  sleep 1.5
}
