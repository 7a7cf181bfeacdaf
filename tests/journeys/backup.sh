#!/bin/bash
# A cluster comes back from lost quorum, and from the loss of its whole control plane.
# Arguments choose among the sections: schedule, quorum, disaster, moved.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"

sections=" ${*:-schedule quorum disaster moved} "
wanted() { [[ $sections == *" $1 "* ]]; }

identity=$checkout/master/src/archive/fixtures/test-identity.txt
recipient=$(grep -o 'age1.*' "$identity")
series=/var/backups/saltern

has_secret() { says "$(printf %s "$2" | base64)" on "$1" kubectl get secret "$2" -o yaml; }
make_secret() { kubectl create secret generic "$1" --from-literal "word=$1"; }
voters() { etcdctl "$1" member list -w json | jq -r '[.members[] | select(.isLearner | not).name] | sort | join(" ")'; }
has_voters() { same "$2" "$(voters "$1")"; }
revision() { etcdctl "$1" get anything -w json | jq .header.revision; }
scheduled() { on cp1 sh -c "ls $series | grep ^saltern-"; }
web_container() { on w1 pgrep --oldest --full 'httpd -f'; }

# The revision is far ahead, and those before it are gone, so every watcher lists again.
revision_is_bumped() {
  (($(revision "$1") > $2 + 1000000))
  refuses compacted etcdctl "$1" get anything --rev "$2"
}

printf 'backup: {interval: 10s, keep: 2, recipients: [%s]}\n' "$recipient" >"$scratch/extra.yaml"
up --control-planes 3 --workers 1 --config-extra "$scratch/extra.yaml"
must "a pod runs on the worker" serve web w1
must "a Secret is made" make_secret first
container=$(web_container)

if wanted schedule; then
  oldest_goes() { same 2 "$(scheduled | wc -l)" && ! scheduled | grep "$1"; }
  must "the schedule makes a backup" eventually 30 scheduled
  oldest=$(scheduled | sed -n 1p)
  check "a preview writes nothing" eval "says 'would hold' on cp1 saltern backup $series/by-hand --test &&
    on cp1 test ! -e $series/by-hand"
  check "one is made by hand, to the config's recipient" says "encrypted to 1" on cp1 saltern backup $series/by-hand
  check "the schedule keeps its newest two" eventually 45 oldest_goes "$oldest"
  check "and leaves the other alone" same 600 "$(on cp1 stat -c %a $series/by-hand)"
  check "a file that is no backup is not replaced" refuses "not a backup" on cp1 saltern backup /root/cluster.yaml
  check "nor is a bad recipient taken" refuses "age public key" on cp1 saltern backup /root/b --recipient age1nope
fi

if wanted quorum; then
  backup_has_failed() { on cp1 journalctl -u saltern-master | grep 'failed: scheduled backup'; }
  never_ran_the_former_etcd() {
    on "$1" journalctl --boot --unit etcd --output cat --since "@$2" >"$scratch/journal"
    grep "etcd is not started" "$scratch/journal"
    same '' "$(grep "\"cluster-id\":\"$3\"" "$scratch/journal")"
  }
  check "with a quorum, --from-member is refused" refuses "has a quorum" on cp1 saltern restore --from-member cp1
  before=$(revision cp1)
  former_id=$(printf %x "$(etcdctl cp1 member list -w fields | sed -n 's/"ClusterID" : //p')")
  lab stop cp2
  lab stop cp3
  check "without one, a scheduled backup fails" eventually 40 backup_has_failed
  check "and deletes none" same 2 "$(scheduled | wc -l)"
  check "a member that is off is refused" refuses "did not answer" on cp1 saltern restore --from-member cp2
  check "a preview says what it would do" says "would begin again" on cp1 saltern restore --from-member cp1 --test
  must "etcd is recovered from cp1" says "cp2 did not answer" on cp1 saltern restore --from-member cp1
  check "as one member" has_voters cp1 cp1
  check "with a bumped revision" revision_is_bumped cp1 "$before"
  check "and a copy of its data" on cp1 sh -c 'test -s /var/lib/etcd/member.former-*/snap/db'
  check "the Secret is readable" has_secret cp1 first
  must "the API takes writes" make_secret second
  returned=$(date +%s)
  on cp1 systemctl stop saltern-master
  lab start cp2 &
  lab start cp3
  wait
  for node in cp2 cp3; do
    check "with no master, $node learns from cp1's etcd that it is out" \
      eventually 30 says "does not list this one" on $node journalctl --boot --unit etcd
  done
  on cp1 systemctl start saltern-master
  must "the other two come back and join afresh" eventually 120 has_voters cp1 "cp1 cp2 cp3"
  for node in cp2 cp3; do
    check "$node never ran the former cluster" never_ran_the_former_etcd $node "$returned" "$former_id"
  done
  check "and has the new write" eventually 60 eval 'etcdctl cp3 get /registry/secrets/default/second | grep -a k8s:enc'
fi

wanted disaster || wanted moved || exit 0

join_as() { on "$1" saltern join "$(on cp1 saltern token create "${@:2}")"; }
if wanted disaster; then
  for node in w3 w4; do lab add $node; done
  must "two more workers join, to be removed after the backup" eval 'join_as w3 & join_as w4; wait $!'
fi
on cp1 sh -c 'mkdir -p /etc/saltern/pillar && echo "a: b" >/etc/saltern/pillar/site.sls'
must "an encrypted backup is made" on cp1 saltern backup /root/demo.backup --recipient "$recipient"
on cp1 cat /root/demo.backup >"$scratch/demo.backup"
before=$(revision cp1)

give_backup() {
  lab copy "$1" "$scratch/demo.backup" /root/demo.backup
  lab copy "$1" "$identity" /root/key.txt
}
restore() { on "$1" saltern restore demo.backup --identity key.txt "${@:2}"; }
is_blank() { same '' "$(on "$1" find /var/lib /etc /etc/systemd/system -maxdepth 1 -name 'saltern*' -o -name etcd)"; }
worker_is_back() {
  eventually 60 on "$1" saltern run w1 true
  eventually 60 says "web is serving" on "$1" kubectl logs web
  same "$container" "$(web_container)"
  on "$1" kubectl delete pod client --ignore-not-found
  serve client w1
  eventually 30 reaches client web "$(service_addresses web)"
}

if wanted disaster; then
  # shellcheck disable=SC2016 # The node's shell expands these.
  interrupt_restore() {
    on cp1 timeout 120 sh -c '
      saltern restore demo.backup --identity key.txt &
      until test -e /var/lib/etcd/member; do kill -0 $! || exit 1; sleep 0.05; done
      kill -KILL $! && systemctl kill --signal KILL saltern-master saltern-agent'
  }
  lab add w2
  must "a second worker joins after the backup" join_as w2
  must "and a Secret is made after it" make_secret late
  late_range=$(kubectl get node w2 -o 'jsonpath={.spec.podCIDR}')
  lab stop w4
  for node in w3 w4; do must "$node is removed" on cp1 saltern node remove $node --skip-drain; done
  check "w3, which was connected, deletes its key" eventually 10 on w3 test ! -e /var/lib/saltern/agent/key.json
  give_backup cp1
  check "a node of the cluster refuses a restore" refuses "a node already" restore cp1

  lab wipe cp1
  give_backup cp1
  check "so does a blank one, while etcd has a quorum elsewhere" refuses "still has a quorum" restore cp1
  lab wipe cp2 &
  lab wipe cp3
  wait
  on cp1 sh -c 'head -c -100 demo.backup >short; cp demo.backup bent
    printf XXXX | dd of=bent bs=1 seek=9000 conv=notrunc status=none
    printf "\120\052\115\030\022\0\0\0saltern backup\002\0\0\0" >newer
    echo AGE-SECRET-KEY-1 >nonsense.txt'
  check "a truncated backup is refused" refuses "cut short" on cp1 saltern restore short -i key.txt
  check "and a damaged one" refuses "damaged" on cp1 saltern restore bent -i key.txt
  check "and a newer one" refuses "install a newer" on cp1 saltern restore newer
  check "and one without its key" refuses "--identity" on cp1 saltern restore demo.backup
  check "or with a bad one" refuses "not an age identity" on cp1 saltern restore demo.backup -i nonsense.txt
  check "a preview passes" says "reconnect by themselves" restore cp1 --test
  check "and lists the nodes that would be admitted" says "cp2, cp3, w1, w3, w4. Any" restore cp1 --test
  check "none of that touched the host" is_blank cp1

  lab start w4
  must "a restore is killed once etcd has its data" interrupt_restore
  must "run again, it finishes" says "The cluster is restored" restore cp1
  check "etcd is one member" has_voters cp1 cp1
  check "with a bumped revision" revision_is_bumped cp1 "$before"
  check "the Secret is readable" has_secret cp1 first
  check "the later one is gone" refuses NotFound kubectl get secret late
  check "the operator's trees are back" says "a: b" on cp1 cat /etc/saltern/pillar/site.sls
  check "the worker is back, and its pod never stopped" worker_is_back cp1
  check "the later worker is told why it is not" says "joined after the backup" on w2 journalctl -u saltern-agent
  check "w4, which still has its key, is shut out on w1's word" eventually 20 refuses '' on cp1 saltern run w4 true
  check "and deletes it" eventually 10 on w4 test ! -e /var/lib/saltern/agent/key.json
  for node in w3 w4; do check "$node's removal is finished" on cp1 saltern node remove $node --skip-drain; done
  on w3 saltern reset --yes &>/dev/null
  check "a machine joins after the restore" join_as w3
  check "with a range that is not the later worker's, $late_range" \
    same 10.233.255.0/24 "$(kubectl get node w3 -o 'jsonpath={.spec.podCIDR}')"
  check "and leaves again" on cp1 saltern node remove w3 --skip-drain
  for node in w2 w3 w4; do lab stop $node; done
  check "a third run does not go back again" refuses "restored here already" restore cp1
  check "a lost member is removed" on cp1 saltern node remove cp3 --skip-drain
  check "the other is replaced" join_as cp2 --name cp2 --replace
  check "and votes" has_voters cp1 "cp1 cp2"
  check "nothing is left to repair" changes_nothing
fi

if wanted moved; then
  lab add spare
  give_backup spare
  check "while the master runs, another machine refuses a restore" refuses "still runs" restore spare
  for node in cp1 cp2 cp3; do lab stop $node; done
  on spare sh -c 'cat >bundle.tar' <"$(lab bundle)"
  must "a machine with a new address is restored" eval "restore spare --bundle bundle.tar 2>&1 | tee $scratch/restored"
  read -ra telling < <(grep -o 'saltern join --master .*' "$scratch/restored")
  check "the Secret is readable" has_secret spare first
  must "the worker is told the address, by the command that was printed" on w1 "${telling[@]}"
  check "the worker is back, and its pod never stopped" worker_is_back spare
  check "and takes plans from this master" on spare saltern highstate w1
fi
