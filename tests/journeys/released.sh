#!/bin/bash
# A cluster that the last release made is upgraded to this version, and its backup is restored by it.
# Usage: released.sh [PART...], out of: upgrade restore
# SALTERN_RELEASED names a ready binary of that release. Otherwise it is built from git, once.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/lab.d/host.sh
source "$checkout/tests/lab.d/host.sh"

release=0.1.0 commit=d2e281a
released=${SALTERN_RELEASED:-${LAB_CACHE:-$HOME/.cache/saltern-lab}/saltern-$release}
identity=$checkout/master/src/archive/fixtures/test-identity.txt

build_release() {
  local built target=$checkout/target/saltern-$release
  # Under sudo, cargo runs as the invoking user.
  chmod 711 "$scratch"
  mkdir "$scratch/source"
  git -C "$checkout" archive $commit | tar x -C "$scratch/source"
  built=$(build_binary saltern --manifest-path "$scratch/source/Cargo.toml" --target-dir "$target")
  install -D "$built" "$released.draft"
  mv "$released.draft" "$released"
  rm -rf "$target"
}

# Usage: give_this_version NODE. As /root/saltern.
give_this_version() { lab copy "$1" "$SALTERN_BIN" /root/saltern && on "$1" chmod 755 /root/saltern; }

# Usage: containers KUBECTL-OPTION. Every container of those pods, and the processes of the web servers.
containers() {
  kubectl get pods "$1" -o json |
    jq -r '.items[] | .metadata.name + " " + (.status.containerStatuses[] | "\(.containerID) \(.restartCount)")'
  on cp1 pgrep --full 'httpd -f' && on w1 pgrep --full 'httpd -f'
}

# Usage: runs_this_version NODE
runs_this_version() {
  local pid=''
  for pid in $(on "$1" systemctl show --value --property MainPID 'saltern-*.service' | grep -vx 0); do
    same "$(sha256sum <"$SALTERN_BIN")" "$(on "$1" sh -c "sha256sum </proc/$pid/exe")"
  done
  [[ -n $pid ]]
}

# A pod asks cluster DNS five times a second during a highstate, and never fails twice in a row.
dns_outlasts_a_highstate() {
  # shellcheck disable=SC2016 # The pod's shell expands it.
  local asking='while [ ! -e /tmp/done ]; do
    timeout 1 nslookup -type=a web.default.svc.cluster.local. >/dev/null 2>&1; printf %s $(($? > 0)); sleep 0.2; done'
  kubectl exec client -- sh -c "($asking) >/tmp/answers 2>&1 &"
  saltern highstate --yes
  kubectl -n kube-system rollout status deployment/coredns --timeout 120s
  kubectl exec client -- sh -c 'touch /tmp/done; cat /tmp/answers; grep -q 000 /tmp/answers && ! grep -q 11 /tmp/answers'
}

no_job_has_failed() { saltern jobs --out json | jq -e 'length > 0 and all(.status != "failed")'; }

part_upgrade() {
  local before workloads
  must "its pods have settled" kubectl -n kube-system rollout status deployment/coredns --timeout 120s
  before=$(containers --all-namespaces) workloads=$(containers --namespace=default)
  give_this_version cp1
  must "its own command upgrades it to this version" saltern upgrade --binary /root/saltern
  check "the master's node runs this version" runs_this_version cp1
  check "and so does the worker" runs_this_version w1
  check "no pod has restarted" same "$before" "$(containers --all-namespaces)"
  check "a preview names the new defaults" says "New default: CoreDNS" saltern highstate --test
  check "a highstate lists the policies that were ignored, and asks" refuses default/closed saltern highstate
  check "until then they have no effect" reaches client closed
  check "a highstate passes, and DNS answers throughout" dns_outlasts_a_highstate
  check "the next one changes nothing" changes_nothing
  check "the cluster is well" is_well
  check "no job has failed" no_job_has_failed
  check "no workload has restarted" same "$workloads" "$(containers --namespace=default)"
  check "the pods reach each other" eventually 30 reaches client web
  check "but not the one that a policy closes" eventually 10 exits 1 reaches client closed
  check "the audit trail still has what $release wrote" says "join w1" saltern audit
  check "this version replaces a backup that $release made" saltern backup /root/plain.backup
  lab add w2
  give_this_version w2
  check "a token that $release made admits a node" on w2 /root/saltern join "$token"
  check "which leaves again" saltern node remove w2 --skip-drain
  lab stop w2
}

part_restore() {
  local server
  server=$(on w1 pgrep --oldest --full 'httpd -f')
  lab wipe cp1
  give_this_version cp1
  lab copy cp1 "$scratch/released.backup" /root/released.backup
  lab copy cp1 "$identity" /root/key.txt
  must "this version restores a backup that $release made" \
    says "The cluster is restored" on cp1 /root/saltern restore released.backup --identity key.txt
  check "the master's node runs this version" runs_this_version cp1
  check "the Secret is readable" says "$(printf kept | base64)" kubectl get secret kept -o yaml
  check "the worker's pod never stopped" prints "$server" on w1 pgrep --oldest --full 'httpd -f'
  check "a new pod reaches it through its Service" \
    eval 'serve fresh cp1 && eventually 60 reaches fresh web'
  check "the restore has enforced no policy unasked" eventually 20 reaches fresh closed
  check "a highstate does, once it may" eval 'saltern highstate --yes && eventually 10 exits 1 reaches fresh closed'
  check "the next changes nothing" changes_nothing
}

(($#)) || set -- upgrade restore
find_binary
[[ -n ${SALTERN_RELEASED:-} || -x $released ]] || must "$release is built" build_release
must "the former release is $release" says "saltern $release" "$released" --version
must "there is a bundle" lab bundle
SALTERN_BIN=$released up --workers 1
must "a pod runs on each node" eval 'serve web w1 && serve client cp1 && serve closed w1'
must "a policy is made" kubectl apply -f - <<<'{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed},
  spec: {podSelector: {matchLabels: {app: closed}}}}'
must "a Secret is made" kubectl create secret generic kept --from-literal word=kept
must "$release makes a backup" saltern backup /root/plain.backup
must "and an encrypted one" saltern backup /root/released.backup --recipient "$(grep -o 'age1.*' "$identity")"
on cp1 cat /root/released.backup >"$scratch/released.backup"
token=$(saltern token create)
for part; do "part_$part"; done
