#!/bin/bash
# A cluster that serves gets another pod range and another Service range, gains IPv6 and loses it again.
# Usage: [LAB_CNI=vxlan] renumber.sh [PART...], out of: pods services dual single
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/traffic.bash
source "$(dirname "$0")/traffic.bash"
# shellcheck source=tests/journeys/addons.bash
source "$(dirname "$0")/addons.bash"

pods=10.233.0.0/16 services=10.96.0.0/12
renumber=(saltern apply /root/cluster.yaml --renumber)

# traffic.bash's client stays with the address that the Service began with. It runs beside this one, which finds
# the Service by name each time, from the resolver that the node gives its pods.
by_address=$(declare -f call_service)
call_service() {
  local resolver address
  while sleep 0.2; do
    resolver=$(grep -A1 ^clusterDNS /var/lib/kubelet/config.yaml | grep -oE '[0-9.]{7,}')
    address=$(timeout 0.7 busybox nslookup -type=a replicated.traffic.svc.cluster.local "$resolver" |
      sed -n '/^Name:/,$s/^Address: //p')
    if [[ $(curl --silent --max-time 0.7 "http://$address/") == served ]]; then echo "$EPOCHREALTIME"; fi
  done 2>/root/lookup-errors
}

start_clients() {
  # With cgroup v1, a unit of several processes may stay loaded after it has stopped.
  on "$last" systemctl daemon-reload
  start_traffic "$last"
  put "$last" /root/by-address <<<"$by_address; call_service \"\$1\""
  on "$last" systemd-run --quiet --unit "by-address-$part" --property "StandardOutput=append:/root/calls-$part" \
    bash /root/by-address "http://$(kubectl -n traffic get service replicated -o 'jsonpath={.spec.clusterIP}')/"
  eventually 15 on "$last" test -s "/root/calls-$part"
}

no_client_noticed() {
  local gap status=0
  stop_traffic || status=$?
  on "$last" systemctl stop "by-address-$part"
  gap=$(on "$last" cat "/root/calls-$part" | longest_gap 0)
  echo "      Service, at its first address while it had that: longest gap $gap ms." >&"$traffic_report"
  on "$last" cat /root/lookup-errors | sort | uniq -c >&"$traffic_report"
  ((status == 0 && gap < longest_allowed_ms))
}

# Usage: web NAME [MOUNTS]. The rest of a pod's spec, with a container that serves NAME.
web() {
  echo "terminationGracePeriodSeconds: 1, containers: [{name: c, image: '$busybox', imagePullPolicy: Never, ${2:+$2,}
    command: [sh, -c, 'echo $1 >/tmp/index.html; exec httpd -f -p 80 -h /tmp']}]"
}

# A pod of each kind that a drain treats differently, and a Service of each kind that moves differently.
workloads() {
  put "$last" /etc/kubernetes/manifests/static.yaml <<YAML
apiVersion: v1
kind: Pod
metadata: {name: static}
spec: {$(web static)}
YAML
  eventually 60 kubectl get serviceaccount default
  kubectl label node "$last" rack=a1
  kubectl annotate node "$last" owner=ada
  kubectl taint node "$last" slow=yes:PreferNoSchedule
  # The pool's lowest address ends up free, so that a Service that lost its own would be seen to get that.
  kubectl create service loadbalancer early --tcp 80
  eventually 30 balanced early
  kubectl apply --server-side -f - <<YAML
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: daemon}, spec: {selector: {matchLabels: {app: daemon}},
  template: {metadata: {labels: {app: daemon}}, spec: {$(web daemon)}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: daemon}, spec: {selector: {app: daemon}, ports: [{port: 80}],
  type: LoadBalancer, ipFamilyPolicy: PreferDualStack}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: store}, spec: {selector: {matchLabels: {app: store}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}],
  template: {metadata: {labels: {app: store}}, spec: {nodeSelector: {rack: a1},
    $(web store 'volumeMounts: [{name: data, mountPath: /data}]')}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: store}, spec: {selector: {app: store}, ports: [{port: 80}],
  clusterIP: 10.96.0.77}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: store}, spec: {podSelector: {matchLabels: {app: store}},
  ingress: [{from: [{podSelector: {matchLabels: {app: daemon}}}, {ipBlock: {cidr: 10.233.200.0/24}}]}]}}
YAML
  eventually 30 balanced daemon
  kubectl delete service early
  kubectl rollout status --timeout 120s daemonset/daemon
  kubectl rollout status --timeout 120s statefulset/store
  kubectl exec store-0 -- sh -c 'echo kept >/data/file'
}

# All that must be as it was afterwards.
identities() {
  kubectl get node "$last" -o json | jq -S '[.metadata.labels, .metadata.annotations.owner, .spec.taints, .spec.unschedulable]'
  kubectl get service daemon -o json | jq -S '[.metadata.uid, .metadata.annotations, .spec.ports, .spec.ipFamilyPolicy,
    .status.loadBalancer.ingress[0].ip]'
  kubectl exec store-0 -- cat /data/file
}

# Usage: from_pod_on NODE COMMAND...
from_pod_on() {
  kubectl exec "$(kubectl get pods -l app=daemon --field-selector "spec.nodeName=$1" -o name)" -- "${@:2}"
}

# Usage: guarded_service_works HOST. Its policy lets the daemons in, and so must see their own addresses.
guarded_service_works() {
  prints store from_pod_on cp1 timeout 5 wget -qO- "http://$1/" &&
    refuses "timed out" on cp1 curl --silent --show-error --max-time 1 "http://$(service_addresses store)/"
}

# Usage: have KIND FILTER PATTERN. The addresses of each object, joined by spaces, match. There are some.
have() {
  local found
  found=$(kubectl get "$1" -A -o json | jq -r ".items[] | [.metadata.name] + [$2] | join(\" \")") &&
    grep . <<<"$found" && same '' "$(grep -vE "^[^ ]+ $3\$" <<<"$found")"
}

# Usage: pods_have PATTERN
pods_have() { have nodes '.spec.podCIDRs[]' "$1" && have pods '.status.podIPs[]?.ip' "$1"; }
service_cidrs() { kubectl get servicecidrs -o json | jq -r '[.items[] | .metadata.name, .spec.cidrs[]] | join(" ")'; }

pod_runs() { kubectl get pods -A -o 'jsonpath={.items[*].status.containerStatuses[?(@.ready==true)].containerID}' | xargs -n 1 | sort; }
no_pod_has_restarted() { grep -q . "$scratch/runs" && same '' "$(pod_runs | comm -13 - "$scratch/runs")"; }

# Usage: no_node_mentions TEXT
no_node_mentions() {
  local node
  for node in "${nodes[@]}"; do
    same '' "$(on "$node" sh -c 'ip route; ip -6 route; ip address; nft list ruleset; cd /etc
      cat cni/net.d/* kubernetes/kube-proxy.yaml containerd/proxy.env systemd/system/kube* /var/lib/kubelet/config.yaml' 2>&1 |
      grep -F "$1" | sed "s/^/$node: /")" || return
  done
}

# Usage: killed_once NODE CONDITION. Kills the master as soon as that shell command passes there.
killed_once() {
  "${renumber[@]}" --yes &
  on "$1" timeout 240 sh -c "until $2; do sleep 0.05; done"
  on cp1 systemctl kill --signal KILL saltern-master
  exits 1 wait $!
  eventually 30 says interrupted saltern jobs
}

# On failure it prints its steps, and all else that could tell why.
renumbers() {
  "${renumber[@]}" --yes >"$scratch/states" 2>"$scratch/steps" && return
  kubectl get nodes,servicecidrs,services,pods -A -o wide | cut -c 1-170 >&"$traffic_report"
  tail -n 40 "$scratch/steps"
  return 1
}

# Usage: previews TEXT...
previews() {
  local said text before
  before=$(saltern config list)
  said=$("${renumber[@]}" --test 2>&1) || { echo "$said" && return 1; }
  for text; do holds "$text" "$said"; done
  prints "$before" saltern config list
}

is_finished() {
  check "no client noticed" no_client_noticed
  check "the Node, its volume and the LoadBalancer are as they were" eventually 60 prints "$(<"$scratch/identities")" identities
  check "a policy still tells pods from others" eventually 30 guarded_service_works store.default.svc.cluster.local
  check "the LoadBalancer answers" eventually 10 prints daemon fetch "$(balanced daemon)"
  check "the cluster is well" is_well
  check "a highstate changes nothing" changes_nothing
}

part_pods() {
  pods=10.244.0.0/16
  configure networks pods $pods
  check "without the flag, the change is refused with a pointer" refuses "apply --renumber --test" apply
  check "without consent, nothing changes" refuses "pass --yes" "${renumber[@]}"
  kubectl run bare --image "$busybox" --overrides '{"spec": {"nodeName": "cp1", "terminationGracePeriodSeconds": 0}}' -- sleep 999 >/dev/null
  check "a pod that would be lost is named first" refuses "default/bare" "${renumber[@]}" --yes
  kubectl delete pod bare >/dev/null
  on "$last" ip route add 10.244.7.0/24 via 192.0.2.1
  check "so is a route of the site's in the new range" refuses "on $last, networks.pods" "${renumber[@]}" --yes
  on "$last" ip route delete 10.244.7.0/24
  check "the preview has the ranges, the pods, a policy and the steps" previews "cp1: from 10.233.0.0/24 to 10.244.0.0/24" \
    "default/store-0, on $last" "default/store, for 10.233.200.0/24" "Renumber $last"

  lab add late >/dev/null
  must "traffic flows" start_clients
  pod_runs >"$scratch/runs"
  must "the master is killed before anything has moved" killed_once "${nodes[1]}" 'grep -q 10.244 /etc/saltern/firewall.nft'
  configure networks pods 10.233.0.0/16
  must "the operator can still go back" renumbers
  check "which leaves no trace, and restarts no pod" eval "no_node_mentions 10.244.0. && no_pod_has_restarted"

  configure networks pods $pods
  must "the master is killed while a node moves" killed_once "${nodes[1]}" 'grep -q 10.244 /etc/cni/net.d/*'
  check "the status says what is left" says "Left to do: renumber" saltern status
  check "a plain apply is refused" refuses "needs --renumber" apply
  check "so is a reboot of that node" refuses "half renumbered" saltern node reboot "${nodes[1]}"
  check "and a join" refuses "no node can join yet" on late saltern join "$(saltern token create)"
  configure networks pods 10.245.0.0/16
  check "and yet another range" refuses "cannot change again yet" "${renumber[@]}" --yes
  configure networks pods $pods
  check "a highstate does no harm" saltern highstate
  check "a backup can be made" saltern backup /root/halfway.backup
  must "running it again finishes it" renumbers
  check "every Node and every pod is in the new range" eventually 30 pods_have '10\.244\.[0-9./]+'
  check "no node has a trace of the former one" no_node_mentions 10.233.0.

  eventually 60 are_ready store-0 >/dev/null && eventually 60 coredns_is_on_two_nodes >/dev/null
  pod_runs >"$scratch/runs"
  pods=10.244.0.0/15
  configure networks pods $pods
  check "a range is widened" renumbers
  check "which restarts no pod" no_pod_has_restarted
  is_finished
}

part_services() {
  services=10.112.0.0/16
  configure networks services $services
  kubectl create quota full --hard services=0 >/dev/null
  check "a quota that would stop it halfway is named first" eventually 20 refuses "Lift that rule or quota" "${renumber[@]}" --test
  kubectl delete quota full >/dev/null
  check "the preview has each Service's address, and the gap" previews "default/kubernetes: from 10.96.0.1 to 10.112.0.1" \
    "default/store: from 10.96.0.77 to 10.112.0.77. Its manifest names the address" "for about a second"
  must "traffic flows" start_clients
  must "the master is killed among the Services" killed_once cp1 'nft list table ip kube-proxy | grep -q daemon-former'
  check "none is left without an address" eventually 30 have services .spec.clusterIP '10\.[0-9.]+'
  must "it is killed again as the first node moves" killed_once "${nodes[1]}" 'grep -q 10.112 /var/lib/kubelet/config.yaml'
  check "the API answers at both addresses" eval 'api_answers_at 10.96.0.1 && api_answers_at 10.112.0.1'
  check "a policy holds at a former address" eventually 30 guarded_service_works 10.96.0.77
  check "validate says that it is unfinished" refuses "Left to do" saltern validate
  must "running it again finishes it" renumbers
  check "every Service is in the new range" have services '.spec.clusterIPs[]' '10\.112\.[0-9.]+'
  check "which is the only ServiceCIDR" eventually 30 prints "kubernetes $services" service_cidrs
  check "a DaemonSet's pod has the API's new address" says "KUBERNETES_SERVICE_HOST='10.112.0.1'" from_pod_on cp1 sh -c set
  check "a static pod has the new resolver" says 10.112.0.10 kubectl exec "static-$last" -- cat /etc/resolv.conf
  check "no node has a trace of the former range" eventually 10 no_node_mentions 10.96.0.
  is_finished
}

api_answers_at() { on cp1 curl --silent --show-error --max-time 2 --cacert /etc/kubernetes/pki/ca.crt "https://$1/livez"; }

configure_dual_stack() {
  configure networks pods "[$pods, 'fd00:233::/56']"
  configure networks services "[$services, 'fd00:96::/108']"
  configure networks controlPlane "[192.0.2.0/24, '2001:db8:1::/64']"
}

owned_volume_is_refused() {
  kubectl apply -f - <<YAML
apiVersion: v1
kind: PersistentVolume
metadata:
  name: owned
  ownerReferences: [{apiVersion: v1, kind: Node, name: cp1, uid: $(kubectl get node cp1 -o 'jsonpath={.metadata.uid}')}]
spec: {capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], storageClassName: none, hostPath: {path: /srv}}
YAML
  refuses "the PersistentVolume owned would be deleted" "${renumber[@]}" --test
  kubectl delete persistentvolume owned
}

part_dual() {
  configure_dual_stack
  configure networks services "['fd00:96::/108', $services]"
  check "IPv6 cannot come first" refuses "beginning with an IPv4 range" "${renumber[@]}" --yes
  configure_dual_stack
  check "a volume that would go with its Node is named first" owned_volume_is_refused
  check "the preview has the Service that gets IPv6" previews $'a second address, once every node has moved:\n  default/daemon'
  must "traffic flows" start_clients
  must "the cluster becomes dual-stack" renumbers
  check "every Node and every pod has both families" eventually 30 pods_have '10\.[0-9./]+ fd00:233:[0-9a-f:/]+'
  check "so has the ServiceCIDR" eventually 30 prints "kubernetes $services fd00:96::/108" service_cidrs
  check "a Service that prefers both answers over IPv6" eventually 20 prints daemon \
    from_pod_on cp1 timeout 5 wget -qO- "http://[$(service_addresses daemon | cut -d' ' -f2)]/"
  is_finished
}

part_single() {
  if [[ $(service_cidrs) != *fd00* ]]; then configure_dual_stack && must "the cluster becomes dual-stack" renumbers; fi
  configure networks pods $pods
  configure networks services $services
  configure networks controlPlane 192.0.2.0/24
  kubectl apply -f - >/dev/null <<<'{apiVersion: v1, kind: Service, metadata: {name: six}, spec: {ports: [{port: 80}], ipFamilies: [IPv6]}}'
  check "a Service that needs IPv6 is named first" refuses "default/six needs IPv6" "${renumber[@]}" --yes
  kubectl delete service six >/dev/null
  check "the preview has the Service that loses IPv6" previews $'lose their second address:\n  default/daemon'
  must "traffic flows" start_clients
  must "the cluster goes back to IPv4" renumbers
  check "no Node and no pod has IPv6" eventually 30 pods_have '10\.[0-9./]+'
  check "nor has a Service" have services '.spec.clusterIPs[]' '10\.[0-9.]+'
  check "nor the ServiceCIDR" eventually 30 prints "kubernetes $services" service_cidrs
  check "no node has a trace of the IPv6 ranges" eventually 10 no_node_mentions fd00:
  check "the nodes' IPv6 addresses are no longer pinned" prints 1 of_node cp1 '.addresses | length'
  is_finished
}

# The hosts have IPv6, and the cluster begins without it.
cat >"$scratch/extra.yaml" <<YAML
networks:
  controlPlane: 192.0.2.0/24
  pods: $pods
  services: $services
  cni: ${LAB_CNI:-routed}
  loadBalancers: [192.0.2.200-192.0.2.209]
api:
  vip: 192.0.2.10
access:
  api: 192.0.2.1/32
proxies:
  http: http://192.0.2.1:3128
YAML
up --control-planes 3 --workers 1 --family dual --config-extra "$scratch/extra.yaml"
mapfile -t nodes < <(lab nodes)
last=${nodes[-1]}
must "workloads of each kind run" workloads
check "so does a static pod" eventually 30 are_ready "static-$last"
identities >"$scratch/identities"
(($#)) || set -- pods services dual single
for part; do "part_$part"; done
