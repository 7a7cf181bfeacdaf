#!/bin/bash
# A worker gains nothing by what it says about itself, and a machine that is gone loses its kubelet's access.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

# Usage: keep_kubelet_access NAME, as_kubelet NAME ARGUMENT... A copy of what w1's kubelet has now.
keep_kubelet_access() { on w1 cat /etc/kubernetes/kubelet.conf | put cp1 "/root/$1.conf"; }
as_kubelet() { on cp1 kubectl --kubeconfig "/root/$1.conf" "${@:2}"; }

marks() {
  kubectl get node w1 -o json |
    jq -r '[.metadata.labels | .rack, .held | values] + [.spec.taints[]?.key] | sort | join(" ")'
}

only_its_own_marks_are_removed() {
  configure nodeDefaults labels '{rack: a1}'
  configure nodeDefaults taints 'spot:PreferNoSchedule'
  apply
  kubectl taint node w1 quarantine=yes:PreferNoSchedule
  kubectl label node w1 held=yes
  as_kubelet first annotate --overwrite node w1 \
    'saltern.io/managed={"labels":["held"],"taints":[["quarantine","PreferNoSchedule"]]}'
  saltern highstate w1
  eventually 20 prints "a1 quarantine spot yes" marks
  configure nodeDefaults labels '{tier: prod}'
  configure nodeDefaults taints '[]'
  apply
  prints "quarantine yes" marks
}

facts_choose_no_pillar() {
  on cp1 mkdir -p /etc/saltern/pillar
  put cp1 /etc/saltern/pillar/prod.sls <<<'database: halite'
  put cp1 /etc/saltern/pillar/top.sls <<<"base: {'I@saltern:node:search_domains:prod.example': [prod]}"
  refuses "cannot choose its pillar" saltern pillar w1
  put cp1 /etc/saltern/pillar/top.sls <<<"base: {'I@saltern:node:labels:tier:prod': [prod]}"
  says halite saltern pillar w1
}

in_pillar() { saltern pillar w1 --out json | jq -r ".. | .$1? | values"; }
claim_is_seen() { saltern highstate w1 && says 203.0.113.9 in_pillar claimed; }

the_mine_holds_pinned_addresses() {
  put cp1 /etc/saltern/pillar/prod.sls <<'EOF'
claimed: {{ grains.ipv4 | join(' ') | json }}
mined: {{ salt['mine.get']('w1', 'network.ip_addrs').w1 | join(' ') | json }}
EOF
  on w1 ip address add 203.0.113.9/32 dev eth0
  on w1 systemctl restart saltern-agent
  eventually 30 claim_is_seen
  prints "$(lab address w1)" in_pillar mined
}

api_run() { on cp1 systemctl show --property InvocationID kube-apiserver; }

mounts_a_secret() {
  eventually 60 kubectl get serviceaccount default
  kubectl create secret generic word --from-literal word=halite
  kubectl run reader --image "$busybox" --overrides '{"spec": {"nodeName": "w1", "terminationGracePeriodSeconds": 1,
    "volumes": [{"name": "word", "secret": {"secretName": "word"}}]}}' -- sleep 9999
  keep_kubelet_access second
  eventually 20 as_kubelet second get secret word
}

is_refused() { eventually 5 refuses this-machine-was-removed-from-the-cluster as_kubelet "$1" get --raw "/api/v1/$2"; }

a_template_fails_without_it() {
  lab add w2
  on w2 saltern join "$(saltern token create)"
  put cp1 /etc/saltern/pillar/top.sls <<<"base: {'*': [prod]}"
  put cp1 /etc/saltern/pillar/prod.sls <<<"store: {{ salt['mine.get']('w2', 'network.ip_addrs').w2[0] }}"
  saltern highstate
  saltern node remove w2 --skip-drain
  refuses 'prod.sls' saltern node remove w1 --skip-drain
}

up --workers 1
keep_kubelet_access first
check "a kubelet cannot have an operator's label or taint removed" only_its_own_marks_are_removed
check "facts choose no pillar, and labels do" facts_choose_no_pillar
check "the mine leaves out an address that a node only claims" the_mine_holds_pinned_addresses

put cp1 /etc/saltern/pillar/top.sls <<<'base: {}'
saltern highstate >/dev/null
before=$(api_run)
lab wipe w1
must "another machine replaces w1" on w1 saltern join "$(saltern token create --name w1 --replace)"
must "its kubelet may read its pod's Secret" mounts_a_secret
check "the replaced machine's may not" is_refused first namespaces/default/secrets/word
must "a removal names a template that needs a node which is gone" a_template_fails_without_it
check "its kubelet can no longer read, even so" is_refused second services
put cp1 /etc/saltern/pillar/top.sls <<<'base: {}'
check "with the template corrected, a highstate passes" saltern highstate
must "and the removal is finished" saltern node remove w1 --skip-drain
check "the API server was not restarted for either" prints "$before" api_run
on cp1 systemctl restart kube-apiserver
check "and still refuses both after a restart" eval 'is_refused first services && is_refused second services'
check "the cluster is well" is_well
