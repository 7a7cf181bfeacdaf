#!/bin/bash
# Highstate shows and mends any damage, and runs an operator's own states.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/damage.bash
source "$(dirname "$0")/damage.bash"

all_runs() { unit_runs cp1 | sed 's/^/cp1 /' && unit_runs w1 | sed 's/^/w1 /'; }
pod_run() { kubectl get pod web -o 'jsonpath={.metadata.uid} {.status.containerStatuses[*].state.running.startedAt}'; }

# All that a preview could have touched.
snapshot() {
  local node
  for node in cp1 w1; do
    on $node sh -c 'find /etc /opt /var/lib/saltern/agent /var/lib/kubelet/config.yaml -printf "%p %i %C@\n" 2>&1 | sort
      cat /proc/sys/net/ipv4/ip_forward; ip route; nft list tables; ctr --namespace k8s.io images list --quiet' || return
  done
  all_runs
}

preview_shows_the_damage() {
  local node text
  exits 3 saltern highstate --test --detailed-exit-code --out json >"$scratch/preview"
  while IFS=$'\t' read -r node text; do
    holds "$text" "$(jq --arg node "$node" '.[$node] | map_values(select(.result == null) | .changes)' "$scratch/preview")"
  done <"$scratch/expected"
}

preview_only_shows() {
  local before
  before=$(snapshot)
  preview_shows_the_damage
  prints "$before" snapshot
}

# Usage: mends_and_restarts "NODE UNIT"... In order of name.
mends_and_restarts() {
  saltern highstate
  all_runs >"$scratch/runs-after"
  same "$(printf '%s\n' "$@")" \
    "$(grep -vxFf "$scratch/runs" "$scratch/runs-after" | sed -E 's/ .*Id=([^.]*)\.service.*/ \1/' | LC_ALL=C sort)"
}

# Usage: round SENTENCE DAMAGE "NODE UNIT"... The units are those that may, and must, start anew.
round() {
  : >"$scratch/expected"
  all_runs >"$scratch/runs"
  must "$1" "$2"
  check "  a preview shows each, exits with 3 and writes nothing" preview_only_shows
  check "  one highstate mends them, and restarts only what they touched" mends_and_restarts "${@:3}"
  check "  the next is empty" changes_nothing
}

delete_files() { inflict "${deletions[@]}"; }
edit_files() { inflict "${edits[@]}"; }
spoil_permissions_and_network() { inflict "${permissions[@]}" "${losses[@]}"; }
spoil_units_and_objects() { inflict "${units_and_objects[@]}"; }

# Restarts are not counted here: some releases of kube-proxy exit when their Node goes.
node_object_comes_back() {
  local range
  range=$(of_node w1 '.pod_cidrs[]')
  : >"$scratch/expected"
  delete_node
  preview_shows_the_damage
  refuses NotFound kubectl get node w1
  saltern highstate
  prints "$range" kubectl get nodes -l 'node-role.kubernetes.io/worker,kubernetes.io/hostname=w1' \
    -o 'jsonpath={.items[*].spec.podCIDR}'
  eventually 60 is_ready w1
  changes_nothing
}

# As the scheduler does some seconds after an outage of the API.
exits_and_comes_back() {
  on cp1 systemctl kill --signal KILL kube-scheduler
  changes_nothing cp1
}

# shellcheck disable=SC2016 # The node's shell expands these.
systemctl_is_not_needed() {
  on w1 cp -p /usr/bin/systemctl /usr/bin/systemctl.real
  printf '#!/bin/sh\necho "$1" >>/run/verbs; exec systemctl.real "$@"\n' | on w1 tee /usr/bin/systemctl >/dev/null
  changes_nothing w1
  on w1 mv /usr/bin/systemctl.real /usr/bin/systemctl
  prints --version on w1 sort -u /run/verbs
}

edited_plan_is_replaced() {
  on w1 sed -i 's|/etc/kubernetes/resolv.conf|/etc/kubernetes/edited.conf|g' /var/lib/saltern/agent/plan.json
  changes_nothing w1
  lacks w1 /etc/kubernetes/edited.conf
  exits 1 on w1 grep -q edited.conf /var/lib/saltern/agent/plan.json
}

cluster_keys() { on cp1 sha256sum $pki/{ca.crt,sa.key} /etc/kubernetes/encryption.yaml; }

mends_with_the_api_down() {
  local keys
  keys=$(cluster_keys)
  inflict stop_api delete_api_keys delete_pod_network
  says "to change" saltern highstate --test
  refuses "with no target" saltern highstate w1
  saltern highstate
  prints ok kubectl get --raw /readyz
  on w1 test -s $conflist
  prints "$keys" cluster_keys
}

outbox_length() { on w1 jq '.content | length' /var/lib/saltern/agent/outbox.json; }

mends_itself() {
  on w1 rm $conflist
  says "1 changed" on w1 saltern call state.apply
  on w1 test -s $conflist
  prints 1 outbox_length
}

report_is_delivered() {
  eventually 40 prints 0 outbox_length
  on cp1 journalctl --unit saltern-master | grep 'ran its own plan.*Pods get their addresses'
}

drift_is_reported() {
  configure drift interval 2s
  apply
  on w1 rm $conflist
  eventually 30 says "w1 has drifted: Pods get their addresses" saltern status
  lacks w1 $conflist
}

drift_is_repaired() {
  configure drift repair true
  apply
  on w1 rm $conflist
  eventually 30 on w1 test -s $conflist
}

up --workers 1
must "a pod starts on each node" eval 'serve web w1; serve client cp1'
saltern pillar w1 --out json >"$scratch/pillar"
first_run=$(pod_run)
check "with no damage, a preview exits with 0" saltern highstate --test --detailed-exit-code
check "the agent asks systemd about its units without systemctl" systemctl_is_not_needed
check "a kept plan that was edited is sent again, and not run" edited_plan_is_replaced

round "a config, unit, certificate, key, kubeconfig and binary are deleted" delete_files \
  "cp1 kube-controller-manager" "cp1 kube-scheduler" "w1 kube-proxy" "w1 kubelet"
round "one of each is edited" edit_files "w1 containerd" "w1 kube-proxy" "w1 kubelet" "w1 saltern-proxy"
round "one of each has wrong permissions; a sysctl, routes, rules and the pause image are lost" spoil_permissions_and_network
round "units are stopped, disabled and masked; CoreDNS and a label are deleted" spoil_units_and_objects \
  "cp1 kube-scheduler" "w1 kube-proxy"
check "a unit that systemd brings back by itself is no change" exits_and_comes_back
check "a deleted Node is shown and comes back" node_object_comes_back
check "highstate mends both nodes with the API down, with the same cluster keys" mends_with_the_api_down

on cp1 systemctl stop saltern-master
check "with the master stopped, a node mends itself from its kept plan" mends_itself
on cp1 systemctl start saltern-master
check "its report reaches the master later" report_is_delivered

check "the drift timer reports, and changes nothing" drift_is_reported
check "with drift.repair, it mends" drift_is_repaired
configure drift interval 1h
must "the timer is slowed again" apply
check "pods talk through a Service" eventually 90 reaches client web
check "and the running pod was never disturbed" prints "$first_run" pod_run

# Usage: tree PATH. Writes standard input to a file in the operator's trees.
tree() { put cp1 "/etc/saltern/$1"; }

password=correct-horse-battery

own_states_run() {
  tree pillar/top.sls <<<'base: {w1: [site]}'
  tree pillar/site.sls <<EOF
site:
  zone: north
  password: !secret $password
EOF
  tree states/top.sls <<<'base: {w1: [site]}'
  tree states/site.sls <<'EOF'
/etc/site.conf:
  file.managed:
    - contents: |
        zone={{ pillar.site.zone }}
        password={{ pillar.site.password }}
    - mode: '0600'

cat /etc/site.conf:
  cmd.run:
    - onchanges:
      - file: /etc/site.conf
EOF
  put w1 /etc/site.conf <<<zone=south
  saltern highstate w1 --test 2>&1 | tee -a "$scratch/shown"
  saltern highstate w1 --test --out json &>>"$scratch/shown"
  saltern highstate w1 2>&1 | tee -a "$scratch/shown"
  prints $'zone=north\npassword='$password on w1 cat /etc/site.conf
  lacks cp1 /etc/site.conf
}

secret_shows_nowhere() {
  local id
  {
    saltern pillar w1
    saltern render w1
    saltern run w1 cat /etc/site.conf
    exits 1 saltern run w1 "echo $password >&2; exit 1"
    on w1 saltern call state.apply
    saltern jobs --out json
    for id in $(saltern jobs --out json | jq '.[-5:][].id'); do saltern jobs follow "$id" || true; done
    on cp1 journalctl --no-pager
    on w1 journalctl --no-pager
  } &>>"$scratch/shown"
  grep -m 1 -F 'password=<secret>' "$scratch/shown"
  exits 1 grep -F $password "$scratch/shown"
}

built_ins_are_extended_and_excluded() {
  on w1 test -L /usr/local/bin/ctr
  tree states/site.sls <<'EOF'
extend:
  The agent has its settings:
    file:
      - mode: '0600'

exclude:
  - id: ctr is on the PATH
EOF
  saltern highstate w1
  prints 600 on w1 stat -c %a /etc/saltern/agent.json
  # What an excluded state made is left alone: neither removed nor put back.
  on w1 rm /usr/local/bin/ctr
  saltern highstate w1
  lacks w1 /usr/local/bin/ctr
  # What an operator's state made is never pruned.
  on w1 test -s /etc/site.conf
}

second_owner_is_refused() {
  local text
  tree states/site.sls <<'EOF'
My own kubelet settings:
  file.managed:
    - name: /var/lib/kubelet/config.yaml
    - contents: mine
EOF
  exits 1 saltern highstate w1 &>"$scratch/refusal"
  for text in "the path /var/lib/kubelet/config.yaml is already managed by" site.sls: saltern/kubelet/init.sls:; do
    holds "$text" "$(<"$scratch/refusal")"
  done
  on w1 grep KubeletConfiguration /var/lib/kubelet/config.yaml
}

broken_tree_spares_the_other_node() {
  tree states/top.sls <<<"base: {'*': [motd], w1: [site]}"
  tree states/motd.sls <<<'/etc/site-motd: {file.managed: [{contents: welcome}]}'
  tree states/site.sls <<<$'# The next line is wrong.\n{{ no_such_variable }}'
  refuses "site.sls:2" saltern highstate
  prints welcome on cp1 cat /etc/site-motd
  lacks w1 /etc/site-motd
}

manifest_is_applied_and_pruned() {
  tree states/top.sls <<<'cluster: [addon]'
  tree states/addon.sls <<'EOF'
The add-on is there:
  kubernetes.applied:
    - source: salt://addon.yaml
    - template: jinja
    - namespace: default
EOF
  tree states/addon.yaml <<'EOF'
apiVersion: v1
kind: ConfigMap
metadata: {name: addon}
data:
  domain: {{ pillar.saltern.cluster.domain }}
EOF
  saltern highstate
  prints cluster.local kubectl get configmap addon -o 'jsonpath={.data.domain}'
  tree states/top.sls <<<'base: {}'
  says addon saltern highstate cp1 --test
  kubectl get configmap addon
  saltern highstate cp1
  refuses NotFound kubectl get configmap addon
}

# The agent is killed by its own state, between the file and the command that reacts to it.
reaction_outlasts_the_agent() {
  tree states/top.sls <<<'base: {w1: [reload]}'
  tree states/reload.sls <<'EOF'
/srv/conf: {file.managed: [contents: new]}
touch /srv/killed; systemctl kill --signal KILL saltern-agent: {cmd.run: [creates: /srv/killed]}
cat /srv/conf >>/srv/loaded: {cmd.run: [onchanges: [file: /srv/conf]]}
EOF
  says "its run begins again" saltern highstate w1
  says "nothing to change" saltern highstate w1
  prints new on w1 cat /srv/loaded
}

# Usage: answering TARGET... The hosts on which `saltern run` ran.
answering() { saltern run --out json "$@" hostname | jq -r '.[].stdout' | xargs; }

targets_choose_nodes() {
  prints "cp1 w1" answering '*'
  prints w1 answering 'w*'
  prints "cp1 w1" answering -L w1,cp1
  prints cp1 answering -E 'cp\d'
  prints "cp1 w1" answering -G os:Debian
  prints w1 answering -I site:zone:north
  prints cp1 answering -R etcd
  prints w1 answering 'G@os:Debian and not R@control-plane'
  exits 2 saltern run 'db*' hostname
}

# The nodes share a clock, so times in order mean that the second began after the first had ended.
batch_of_one_takes_turns() {
  saltern run '*' --batch 1 --out json 'date +%s%N; sleep 0.5; date +%s%N' | jq -r '[.cp1.stdout, .w1.stdout] | sort[]' |
    grep . >"$scratch/times"
  same 4 "$(wc -l <"$scratch/times")"
  sort -nc "$scratch/times"
}

check "an operator's states run with their pillar" own_states_run
check "a secret value shows in no output, job record or journal" secret_shows_nowhere
check "a built-in state is extended, and another excluded" built_ins_are_extended_and_excluded
check "a second owner of a path is an error that names both" second_owner_is_refused
check "one node's broken tree spares the other" broken_tree_spares_the_other_node
check "a manifest under cluster: is applied, then pruned" manifest_is_applied_and_pruned
check "run takes Salt's targets, and roles" targets_choose_nodes
check "and batches" batch_of_one_takes_turns
check "an onchanges state runs once, though the agent is killed before it" reaction_outlasts_the_agent

etcd_has_given_up() { on cp1 systemctl show --value --property NRestarts etcd | grep -vx 0; }

no_empty_etcd_starts() {
  on cp1 systemctl stop etcd
  on cp1 rm -r /var/lib/etcd/member
  refuses "will not start an empty member" saltern highstate cp1
  lacks cp1 /var/lib/etcd/member
  # As at the next boot.
  on cp1 systemctl start --no-block etcd
  eventually 30 etcd_has_given_up
  lacks cp1 /var/lib/etcd/member/wal
}

check "deleted etcd data is never replaced by an empty etcd" no_empty_etcd_starts
