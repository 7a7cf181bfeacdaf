#!/bin/bash
# A cluster is built and run from an operator's own machine, as a user who is not root.
#
#   laptop.sh [PART...]     first, hosts, whole, speed; by default all but speed, which is for a release build
# shellcheck disable=SC2016 # The operator's shell expands what is in single quotes.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/laptop.bash
source "$(dirname "$0")/laptop.bash"
# shellcheck source=tests/journeys/manual.bash
source "$(dirname "$0")/manual.bash"

# Usage: as_the_manual_says TEXT. The line of docs/up.md that has the text, with this journey's folder.
as_the_manual_says() { example_line up "$1" | sed 's/demo/cluster/' | me bash -e; }

part_first() {
  example up 'name: demo' | grep -v '^  cp[23]:' >"$scratch/cluster.yaml"
  up --ssh --workers 1 --config-extra "$scratch/cluster.yaml"
  on w1 sh -c 'echo "Port 2222" >>/etc/ssh/sshd_config && systemctl restart ssh'
  check "the manual's file passes the check" as_the_manual_says 'saltern check'
  check "a preview says what each host would be" says "w1 would join, as worker" as_the_manual_says --test
  check "and leaves nothing on them" untouched cp1 w1
  must "up builds the cluster" eval 'example up "saltern up" | grep -x "saltern up demo" | sed s/demo/cluster/ | me bash -e'
  check "it is well" saltern validate
  check "the kubeconfig works" eval 'own_kubectl version && says w1 as_the_manual_says kubectl'
  check "nothing that was sent is left" on cp1 sh -c '! ls -d /var/lib/.saltern-up.*'
  check "a second up changes nothing" up_changes_nothing
  for node in cp1 w1; do on $node systemctl stop ssh; done

  must "the folder goes into git, with a state" eval 'motd one && commit'
  check "a preview shows the change, and exits with 3" eval 'exits 3 saltern apply cluster --test --detailed-exit-code | grep -F /etc/motd.d/lab'
  check "and leaves nothing behind" eval 'lacks cp1 /etc/saltern/states/motd.sls /etc/motd.d/lab && revisions_are 1'
  check "apply names the cluster first, and rolls it out" eval 'saltern apply cluster 2>&1 | grep -F "for the cluster" && motd_is one'
  check "the history has the operator and the commit" says "operator  $(me git -C cluster rev-parse --short=12 HEAD)" saltern config list
  check "nothing is pending then" saltern apply cluster --test --detailed-exit-code
  check "the next preview has the diff" eval 'motd two && commit && says +two saltern apply cluster --test'
  check "going back restores the trees" eval 'saltern apply cluster && saltern apply --revision 2 && motd_is one'
}

part_hosts() {
  up --ssh --workers 3
  on w1 rm /etc/sudoers.d/admin
  on w2 systemd-run --quiet --unit squatter busybox httpd -f -p 10250
  me sed -i '/^192.0.2.23 /d' .ssh/known_hosts
  me sh -c 'echo "  w4: {ssh: admin@192.0.2.24}" >>cluster/cluster.yaml'
  motd '{{ one'
  saltern up cluster &>"$scratch/refusal" || true
  for problem in motd.sls:1 "w1: sudo" "w2: " 10250 "w3: ssh does not know its host key" "w4: ssh: connect"; do
    check "one run reports every host's problem: $problem" holds "$problem" "$(<"$scratch/refusal")"
  done
  check "and changes none" untouched cp1 w1 w2 w3
  me rm -r cluster/states
  me sed -i -e '/^  w[234]:/d' cluster/cluster.yaml
  on w2 systemctl stop squatter
  echo 'admin ALL=(ALL) NOPASSWD: ALL' | on w1 tee /etc/sudoers.d/admin >/dev/null

  # From here w3 is the jump host, and w1's login shell talks.
  lab wipe w3
  for node in cp1 w1 w2; do block $node tcp dport 22; done
  on w1 sh -c 'sed -i "/^admin/s,/bin/sh,/bin/bash," /etc/passwd && echo "echo -n Welcome" >/home/admin/.bashrc'
  printf 'Host * !192.0.2.23\n  ProxyJump admin@192.0.2.23\n' | write .ssh/config
  echo 'kind: Config # my own' | write .kube/config
  check "an up that is killed during bootstrap" interrupt_up cp1 /etc/kubernetes/pki
  check "and then during a join" interrupt_up w1 /opt/saltern
  must "is finished by the next, through a jump host" says "export KUBECONFIG=" saltern up cluster
  check "a kubeconfig that was there stays" says "my own" me cat .kube/config
  check "no token is in a log" on w1 sh -c '! journalctl | grep -F saltern1.'
  me sed -i 's/^  w1:.*/  w2: {ssh: admin@192.0.2.22, labels: {rack: b}}/' cluster/cluster.yaml
  check "up adds a node, and removes none" says "w1 is not in cluster.yaml, and stays" saltern up cluster
  check "the new one has its settings" says w2 kubectl get nodes -l rack=b
  check "all are well" is_well
  lab wipe w2
  check "a rebuilt machine needs a flag" eventually 40 refuses --replace saltern up cluster
  check "and joins with it" saltern up cluster --replace

  token=$(saltern operator add ci --read-only)
  check "join refuses an operator's token" refuses "saltern login" on w1 saltern join "$token"
  check "login refuses a node's" refuses "saltern join" ci login "$(saltern token create)"
  block cp1 udp dport 4506
  check "blocked UDP is named" refuses "drops UDP" ci login "$token"
  unblock cp1
  must "and the token still works" says read-only ci login "$token"
  check "but only once" refuses "has been used" saltern login "$token"
  check "an expired one is refused" eventually 5 refuses expired saltern login "$(saltern operator add late --ttl 0s)"
  check "a wrong clock is named, and does no harm" says "clock is" me faketime -f +3d saltern status
  check "a value is encrypted" add_secret
  check "and reaches the node" eval 'saltern apply cluster && prints s3cr3t-w0rd on w1 cat /etc/password'
  check "a read-only operator previews, and sees no secret" preview_shows_no_secret
  check "and changes nothing" refuses read-only ci apply cluster
  check "another checkout does not undo what it has not seen" stale_checkout_is_refused
  check "nor does a new folder of the same name" eval 'saltern init --new saltern && refuses "has not seen" saltern apply saltern'
  check "an edit on the master still works, and is not undone either" edit_in_place_stays
  check "a link that leaves the folder is refused" eval 'me ln -s /etc/passwd cluster/states/x && refuses "states/x" saltern apply cluster; me rm cluster/states/x'

  block cp1 udp dport 4506 quota over 5 mbytes
  check "an upload that is cut changes nothing" refuses "nothing was changed" saltern apply again --bundle bin/saltern-bundle.tar
  unblock cp1
  check "and leaves no file" eventually 30 on cp1 sh -c '! ls /var/lib/saltern/master/.tmp*/*'
  check "a bundle is uploaded" saltern upgrade --bundle bin/saltern-bundle.tar --test
  check "so is a binary" saltern upgrade --binary bin/saltern
  check "and an image, from a pipe" image_is_added
  check "a backup is fetched" eval 'saltern backup my.backup && me cat my.backup | put w1 /root/my.backup && refuses "backup is intact" on w1 saltern restore /root/my.backup --test'
  check "and a support archive" eval 'saltern support -o support.tar.gz && says w2/ me tar tf support.tar.gz'
  check "a job outlasts the connection, and is followed again" job_outlasts_a_cut
  check "the audit trail names the operator" says "operator add ci" saltern audit --user operator
  check "a removal ends an open connection at once" removal_ends_a_follow
}

part_whole() {
  up --ssh --control-planes 3 --workers 2
  must "S3 runs" start_s3
  must "up builds five nodes" saltern up cluster
  check "with three control planes" eval 'saltern status --out json | jq -e "[.etcd[], .masters[] | select(.problem == null)] | length == 6"'
  for node in $(lab nodes); do on "$node" systemctl stop ssh; done
  check "a change is previewed from a git checkout" eval 'motd one && commit && exits 3 saltern apply cluster --test --detailed-exit-code'
  check "and applied" eval 'saltern apply cluster && motd_is one'
  check "the next is taken back" eval 'motd two && commit && saltern apply cluster && motd_is two && saltern apply --revision 2 && motd_is one'

  leader=$(saltern status --out json | jq -r .leader)
  lab stop "$leader"
  check "without the active master, the next command finds another" eval '[[ $(saltern status --out json | jq -r .leader) == cp[^${leader#cp}] ]]'
  check "which has the history and the trees" eval 'revisions_are 4 && saltern run w1 "rm /etc/motd.d/lab" && saltern highstate w1 && motd_is one'
  check "the audit trail says what it lacks" says "while $leader led is missing" saltern audit
  lab start "$leader"
  must "the cluster is whole again" is_well
  check "the audit trail has what both leaders did" eval 'says "operator add" saltern audit && says "highstate w1" saltern audit'

  own_kubectl create configmap precious --from-literal kept=yes >/dev/null
  must "backups go to S3, with a wrong secret" use_s3 wrong
  check "status says why none arrives" eventually 60 says "secret of the key" saltern status
  check "and so do the metrics" says "saltern_backup_upload_failed 1" leader_metrics
  must "with the right one" use_s3 "$s3_secret"
  check "they arrive, and the oldest go" eventually 120 s3_has_rotated
  check "other objects stay" eval 's3 demo/notes.txt && s3 demo-2/demo-x-20200101T000000Z.backup.age'
  check "status has no warning" eval '! saltern status | grep S3'
  me sh -c 'saltern backup --print-key >key.txt'

  for node in cp1 cp2 cp3; do lab stop $node; done
  lab wipe cp1
  check "without --restore, no second cluster is made" refuses "nothing was changed" saltern up cluster
  check "a restore needs the login" refuses AWS_ACCESS_KEY_ID saltern up cluster --restore -i key.txt
  s3 "$(head -n 1 "$scratch/held" | sed -E 's/-2[0-9]{3}([0-9]{4}T)/-2999\1/')" --request PUT --data 'from the future'
  check "and its preview the key" refuses --identity with_s3_login saltern up cluster --restore --test
  me cat key.txt | put w1 /root/key.txt
  check "restore itself reads from S3" refuses "backup is intact" on w1 env AWS_ACCESS_KEY_ID=$s3_id \
    AWS_SECRET_ACCESS_KEY=$s3_secret saltern restore s3://backups/demo --endpoint "$(s3_server)" -i key.txt --test
  must "the latest comes from there, onto a blank node" says "passed over" with_s3_login saltern up cluster --restore -i key.txt
  check "the data is back" eventually 60 says yes own_kubectl get configmap precious -o 'jsonpath={.data.kept}'
  for node in cp2 cp3; do lab wipe $node; done
  check "the other control planes are rebuilt" saltern up cluster --replace
  check "and all is well" is_well
  stop_s3
}

# One run of either varies by a tenth, so these are the medians of three.
part_speed() {
  local by_hand by_up
  for _ in 1 2 3; do
    up --ssh --control-planes 3 --workers 2
    me sed -n '/^nodes:/,$p' cluster/cluster.yaml >"$scratch/nodes.yaml"
    must "up builds five nodes" timed by-up saltern up cluster
    up --bare --control-planes 3 --workers 2 --config-extra "$scratch/nodes.yaml"
    must "so do bootstrap and four joins at once" timed by-hand build_by_hand
  done
  by_up=$(sort -n "$scratch/by-up" | sed -n 2p) by_hand=$(sort -n "$scratch/by-hand" | sed -n 2p)
  check "up takes $by_up ms, at most 1.2 times their $by_hand ms" test $((by_up * 10)) -le $((by_hand * 12))
}

(($#)) || set -- first hosts whole
for part; do "part_$part"; done
