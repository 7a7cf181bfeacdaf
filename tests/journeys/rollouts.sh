#!/bin/bash
# No command harms a running cluster: a bad change stops at one node, whichever command carries it.
#
#   rollouts.sh [PART...]     workers, quorum (three control planes) and newcomers (nodes in mid-join)
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

config=/etc/saltern/cluster.yaml

# Usage: tree PATH. Writes standard input to that file of the operator's states.
tree() { on cp1 mkdir -p /etc/saltern/states && put cp1 "/etc/saltern/states/$1"; }
no_states() { tree top.sls <<<'base: {}'; }
kubelet_setting() { on cp1 sed -i "s/^      imageGCHigh.*/&\n      $1/" $config; }
forget() { on cp1 sed -i "/$1/d" $config; }
append() { on cp1 tee -a $config >/dev/null; }
kubelets_serve() { for node in $(lab nodes); do eventually 5 on "$node" curl -sf 127.0.0.1:10248/healthz; done; }
cordoned() { says true kubectl get node "$1" -o 'jsonpath={.spec.unschedulable}'; }
# Usage: having PATH. The nodes that have the file, on one line.
having() { for node in $(lab nodes); do on "$node" test ! -e "$1" || echo "$node"; done | paste -sd' '; }
job_named() { saltern jobs --out json | jq -e --arg title "$1" '[.[] | select(.title == $title)] | last'; }
job_is() { job_named "$1" | jq -e --arg status "$2" '.status == $status'; }
# The steps of the last job with this title, in the order of their rounds or of their beginnings.
steps_of() { job_named "$1" | jq -r '.steps | map(select(.node)) | sort_by(.round // .began_ms)[].title'; }

stops_at_one_node() {
  kubelet_setting 'containerLogMaxSize: 50MB'
  refuses 'rolled back' saltern apply
  refuses 'stays in force' saltern apply
  saltern highstate
  kubelets_serve
}

rotates_without_the_edit() {
  tree top.sls <<<"base: {'*': [half]}"
  tree half.sls <<<'/etc/half-edited: {file.managed: [{contents: oops}]}'
  saltern certs rotate encryption-key
  same '' "$(having /etc/half-edited)"
}

joins_with_what_works() {
  lab add w3
  says 'run highstate' on w3 saltern join "$(saltern token create)"
  same '' "$(having /etc/half-edited)"
  exits 1 on w3 grep 50MB /var/lib/kubelet/config.yaml
  forget containerLogMaxSize
}

previews_its_run() {
  says 'Converge w3' saltern highstate --test
  saltern highstate
  same "$(steps_of 'highstate * --test')" "$(steps_of 'highstate *')"
  same 'cp1 w1 w2 w3' "$(having /etc/half-edited)"
}

kills_one_kubelet_only() {
  tree top.sls <<<"base: {'w*': [stop]}"
  tree stop.sls <<<'breaks the kubelet: {cmd.run: [{name: touch /etc/tried; systemctl stop kubelet}, {require: [{sls: saltern.kubelet}]}]}'
  refuses 'rolled back' saltern highstate
  refuses 'rolled back' saltern highstate
  refuses 'was tried on w1' saltern highstate 'w[23]' --test
  same w1 "$(having /etc/tried)"
  no_states
  saltern highstate
  kubelets_serve
}

shuts_one_kubelet_out_only() {
  tree top.sls <<<"base: {'w*': [shut]}"
  tree shut.sls <<'SLS'
shut:
  cmd.run:
    - name: nft 'table inet site { chain in { type filter hook input priority 0; iifname eth0 tcp dport 10250 reject; }; }'
    - unless: nft list table inet site
SLS
  refuses 'no longer serves the master' saltern highstate
  refuses 'An earlier change did that' saltern highstate
  exits 1 on w2 nft list table inet site
  tree shut.sls <<<'open: {cmd.run: [{name: nft delete table inet site}, {onlyif: nft list table inet site}]}'
  saltern highstate
}

restarts_a_gated_unit_singly() {
  local seconds
  tree top.sls <<<"base: {'w*': [store]}"
  for seconds in 9998 9999; do
    tree store.sls <<SLS
/etc/systemd/system/store.service:
  file.managed: [{contents: ['[Service]', 'ExecStartPre=/bin/sleep 1', 'ExecStart=/bin/sleep $seconds']}]
store:
  service.running: [{gated: True}, {watch: [{file: /etc/systemd/system/store.service}]}]
SLS
    saltern highstate --batch 100%
  done
  job_named 'highstate *' | jq -e '[.steps[] | select(.title | startswith("Converge w"))] | sort_by(.began_ms + .took_ms)
    | [.[1:], .[:-1]] | transpose | all(.[0].began_ms + .[0].took_ms - .[1].began_ms - .[1].took_ms >= 1000)'
}

refuses_a_missing_tree() {
  on cp1 mv /etc/saltern/states /etc/saltern/states.old
  refuses 'top.sls is missing' saltern highstate
  on cp1 mv /etc/saltern/states.old /etc/saltern/states
}

cancels_a_command_that_hangs() {
  tree top.sls <<<'base: {w1: [stuck]}'
  tree stuck.sls <<<'never ends: {cmd.run: [{name: sleep 100000}]}'
  exits 124 on cp1 timeout 3 saltern highstate w1
  eventually 5 says 'the state "never ends"' saltern jobs
  on cp1 timeout 20 saltern backup /root/now.backup
  exits 124 on cp1 timeout 1 saltern etcd defrag
  saltern jobs cancel "$(job_named 'etcd defrag' | jq .id)"
  saltern jobs cancel "$(job_named 'highstate w1' | jq .id)"
  job_is 'etcd defrag' cancelled
  job_is 'highstate w1' cancelled
  exits 1 on w1 pgrep -fx 'sleep 100000'
  refuses 'is over' saltern jobs cancel "$(job_named 'highstate w1' | jq .id)"
  no_states
  saltern highstate
}

waits_for_the_gates() {
  append <<'YAML'
gates:
  storage: {run: 'kubectl get node "$SALTERN_NODE" && test -e /run/rebuilt', timeout: 3s}
  raid: {run: 'touch /etc/asked', where: node, nodes: w1}
YAML
  saltern apply
  says 'waits for the gate storage' saltern node reboot w1 --test
  refuses 'the gate storage' saltern node reboot w1
  exits 1 cordoned w1
  on cp1 touch /run/rebuilt
  saltern node reboot w1 &
  while kill -0 $! 2>/dev/null; do
    lab start w1
    sleep 1
  done
  wait $!
  same w1 "$(having /etc/asked)"
}

spends_the_budget() {
  lab stop w2
  eventually 30 prints false of_node w2 .connected
  refuses 'w2 does not answer' saltern node reboot w1 --test
  saltern node reboot w1 --test --batch 2
}

# It has failed on no node, so it counts as proved.
backs_up_the_config_that_works() {
  saltern backup /root/halfway.backup
  on cp1 cat /root/halfway.backup | tar --zstd -xO --wildcards '*cluster.yaml' >"$scratch/config"
  grep maxPods "$scratch/config"
}

finishes_what_a_node_missed() {
  kubelet_setting 'maxPods: 120'
  exits 1 saltern apply
  backs_up_the_config_that_works
  lab start w2
  eventually 60 prints true of_node w2 .connected
  refuses 'missed' saltern validate
  saltern highstate
  on w2 grep 'maxPods: 120' /var/lib/kubelet/config.yaml
  saltern upgrade --bundle /usr/local/share/saltern/saltern-bundle.tar --test
  is_well
}

removes_a_node_that_hangs() {
  tree top.sls <<<'base: {w3: [stuck]}'
  exits 124 on cp1 timeout 3 saltern highstate w3
  on cp1 timeout 40 saltern node remove w3 --skip-drain
  job_is 'highstate w3' failed
  no_states
}

workers() {
  up --workers 2
  check "a setting that kills the kubelet is withdrawn, and a highstate takes it nowhere" stops_at_one_node
  check "a rotation leaves out a tree that no highstate has rolled out" rotates_without_the_edit
  must "a new node gets the config and the trees that work" joins_with_what_works
  check "a preview has the steps of its run" previews_its_run
  check "a state that stops the kubelet reaches one worker, however often it is run" kills_one_kubelet_only
  check "so does one whose harm outlasts the rollback, and another state undoes it" shuts_one_kubelet_out_only
  check "a gated unit restarts on one worker at a time" restarts_a_gated_unit_singly
  check "a tree that has gone is an error" refuses_a_missing_tree
  check "a command that hangs is named, holds up no backup, and is cancelled" cancels_a_command_that_hangs
  check "a reboot waits for the operator's gates" waits_for_the_gates
  check "a node that is off spends the budget" spends_the_budget
  check "a node that missed an apply fails validate until a highstate" finishes_what_a_node_missed
  check "a removal does not wait for a node that hangs" removes_a_node_that_hangs
}

keeps_its_members() {
  append <<<'nodes: {cp2: {roles: [control-plane, etcd, worker]}, cp3: {roles: [control-plane, etcd, worker]}}'
  saltern apply
  forget '^nodes:'
  saltern apply
  same 'cp1 cp2 cp3' "$(etcd_members)"
}

stays_shut_when_blind() {
  local addresses
  addresses="$(lab address cp2), $(lab address cp3)"
  on cp1 nft "table inet site { chain out { type filter hook output priority 0;
    meta skuid 0 ip daddr { $addresses } tcp dport { 2379, 6443 } reject with tcp reset; }; }"
  on cp1 sed -i 's/^kubernetes:/&\n  etcd: {extraArgs: {heartbeat-interval: "900"}}/' $config
  refuses 'its agent finds it healthy' saltern apply --test
  forget heartbeat-interval
  on cp1 nft "add rule inet site out meta skuid 0 ip daddr $(lab address cp1) tcp dport 2379 reject with tcp reset"
  refuses 'etcd has a quorum' saltern restore --from-member cp1 --test
  on cp1 nft delete table inet site
}

cuts_off_one_member_only() {
  tree top.sls <<<"base: {'cp[23]': [firewall]}"
  tree firewall.sls <<'SLS'
harden:
  cmd.run:
    - name: nft 'table inet site { chain in { type filter hook input priority 0; iifname eth0 drop; }; }'
SLS
  exits 1 saltern highstate &>"$scratch/cut"
  holds 'cp2 fell silent while it took its plan' "$(<"$scratch/cut")"
  holds 'Converge cp3 (skipped)' "$(<"$scratch/cut")"
  refuses 'was tried on cp2' saltern highstate --test
  refuses 'has not answered since' saltern highstate 'cp[23]' --sls firewall --test
  exits 1 on cp3 nft list table inet site
  eventually 20 kubectl --request-timeout 5s create configmap alive
  no_states
  on cp2 nft delete table inet site
  eventually 60 prints true of_node cp2 .connected
  saltern highstate
}

demotes_only_when_confirmed() {
  # A preview fails while the member that was cut off is still coming back.
  is_well
  append <<<'nodes: {cp3: {roles: [worker]}}'
  says 'stops being a control-plane node; leaves etcd' saltern apply --test
  refuses '--yes' saltern apply
  same 'cp1 cp2 cp3' "$(etcd_members)"
  lab cut cp3
  refuses 'certs rotate service-account-key' saltern apply --yes
  same 'cp1 cp2' "$(etcd_members)"
  prints worker of_node cp3 '.roles | join(",")'
}

loses_its_keys_for_good() {
  lab mend cp3
  eventually 90 lacks cp3 /etc/kubernetes/pki/sa.key
  forget '^nodes:'
  saltern apply
  holds_no_shared_key cp3
}

waits_for_a_run_that_outlived_its_job() {
  tree top.sls <<<'base: {cp2: [slow]}'
  tree slow.sls <<<"slow: {cmd.run: [{name: 'touch /run/begun; until test -e /run/go; do sleep 0.2; done'}]}"
  saltern highstate cp2 &
  eventually 30 on cp2 test -e /run/begun
  on cp1 systemctl kill --signal KILL saltern-master
  exits 1 wait $!
  eventually 30 prints true of_node cp2 .connected
  eventually 30 refuses 'a job that was cut short' saltern node reboot cp3 --test
  on cp2 touch /run/go
  eventually 30 saltern node reboot cp3 --test
  no_states
  saltern highstate
}

quorum() {
  up --control-planes 3 --workers 0
  check "deleting two members' entries changes no role" keeps_its_members
  check "a gate that cannot look stays shut" stays_shut_when_blind
  check "a member that still runs the plan of a killed master is not counted on" waits_for_a_run_that_outlived_its_job
  must "a state that cuts the network reaches one member, and the quorum holds" cuts_off_one_member_only
  must "a member is demoted only when confirmed, and without waiting for it" demotes_only_when_confirmed
  check "it loses its keys once it is back, and deleting its entry does not return them" loses_its_keys_for_good
}

is_waiting_for_the_gate() { saltern jobs | grep 'gate'; }

rotates_a_node_that_joins_meanwhile() {
  append <<<"gates: {hold: {run: 'test -e /run/go', timeout: 5m}}"
  saltern apply
  saltern certs rotate ca &
  eventually 60 is_waiting_for_the_gate
  lab add w1
  on w1 saltern join "$(saltern token create)"
  on cp1 touch /run/go
  wait $!
  same "$(on cp1 cat /etc/kubernetes/pki/ca.crt)" "$(on w1 cat /etc/kubernetes/pki/ca.crt)"
  on w1 systemctl restart saltern-agent kubelet
  serve late w1
  eventually 30 says 'late is serving' kubectl logs late
}

demotes_a_node_that_hangs_in_its_join() {
  local token
  tree top.sls <<<"base: {'cp2 and R@control-plane': [stuck]}"
  tree stuck.sls <<<'never ends: {cmd.run: [{name: touch /run/begun; sleep 100000}]}'
  saltern highstate
  lab add cp2
  token=$(saltern token create --roles control-plane,worker --name cp2)
  on cp2 saltern join "$token" &
  eventually 90 on cp2 test -e /run/begun
  eventually 30 on cp2 test -e /etc/kubernetes/pki/sa.key
  append <<<'nodes: {cp2: {roles: [worker]}}'
  says 'certs rotate service-account-key' on cp1 timeout 90 saltern apply --yes
  exits 1 wait $!
  holds_no_shared_key cp2
  on cp2 saltern join "$token"
  is_well
}

demotes_a_node_on_which_a_highstate_hangs() {
  no_states
  on cp1 sed -i 's/^nodes: {cp2: {roles: \[/&control-plane, /' $config
  saltern apply --yes
  tree top.sls <<<"base: {'cp2 and R@control-plane': [stuck]}"
  exits 124 on cp1 timeout 5 saltern highstate cp2
  on cp1 sed -i '/^nodes:/s/control-plane, //' $config
  says 'certs rotate service-account-key' on cp1 timeout 90 saltern apply --yes
  holds_no_shared_key cp2
}

newcomers() {
  up --workers 0
  check "a node that joins during a rotation gets the new CA" rotates_a_node_that_joins_meanwhile
  check "a node that hangs in its join is demoted, and can then join as a worker" demotes_a_node_that_hangs_in_its_join
  check "so is one on which a highstate hangs" demotes_a_node_on_which_a_highstate_hangs
}

(($#)) || set -- workers quorum newcomers
for part; do "$part"; done
