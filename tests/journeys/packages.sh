#!/bin/bash
# A cluster from the packages alone: installed, watched, pulling from a private registry, and uninstalled.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/lab.d/host.sh
source "$checkout/tests/lab.d/host.sh"

find_binary
password="h0rse\"\\ \$battery#"

# Usage: unpack PACKAGE. Debian's, into the scratch folder: nothing is installed or started on the host.
unpack() { (cd "$scratch" && apt-get download -qq "$1" && dpkg-deb --extract "$1"_*.deb .); }
is_bare() { on "$1" rm -rf /usr/local/bin/{saltern,bootstrap.sh}; }

rpm_has_the_same() {
  local rpm=(rpm --dbpath "$scratch/rpmdb" --query --package "$scratch"/out/*.rpm)
  same "$(dpkg-deb --fsys-tarfile "$scratch"/out/*.deb | tar t | grep -v /$ | grep -c .)" \
    "$("${rpm[@]}" --list --verbose | grep -c ^-)"
  says nftables "${rpm[@]}" --requires
  says 'glibc >= 2.' "${rpm[@]}" --requires
  prints '' "${rpm[@]}" --scripts
  rpm2cpio "$scratch"/out/*.rpm | on cp1 busybox cpio -i -d
  cmp "$SALTERN_BIN" <(on cp1 cat usr/bin/saltern)
}

installs_the_deb() {
  lab copy cp1 "$scratch"/out/*.deb /root/saltern.deb
  on cp1 dpkg --install saltern.deb
  on cp1 test -s /usr/share/man/man1/saltern-token-create.1.gz
  on cp1 systemd-analyze verify --man=no /usr/lib/systemd/system/saltern-{master,agent}.service
  # shellcheck disable=SC2016 # The node's shell expands it.
  prints highstate on cp1 bash -c '. /usr/share/bash-completion/completions/saltern
    COMP_WORDS=(saltern hi) COMP_CWORD=1; _saltern saltern hi saltern; echo "${COMPREPLY[@]}"'
}

joins_from_the_archive() {
  on w1 tar x --strip-components 1 <"$(echo "$scratch"/out/*-offline.tar)"
  on w1 sha256sum --check SHA256SUMS
  saltern token create | on w1 ./saltern join -
}

up --bare --workers 1
is_bare cp1 && is_bare w1
must "one command builds the packages" "$checkout/packaging/build" --binary "$SALTERN_BIN" --bundle "$(lab bundle)" --out "$scratch/out"
check "the .rpm has what the .deb has" rpm_has_the_same
must "the .deb installs, with man pages, units and completions" installs_the_deb
check "the version names the formats" says "protocol 1, store format" saltern --version
must "its bootstrap.sh makes a cluster" on cp1 /usr/share/saltern/bootstrap.sh --config /root/cluster.yaml
must "a worker joins with the offline archive's binary" joins_from_the_archive

metrics() { on cp1 curl --silent --fail http://127.0.0.1:4507/metrics; }
promtool_accepts() { unpack prometheus && metrics | "$scratch/usr/bin/promtool" check metrics; }
check "there are no metrics by default" exits 7 metrics
configure metrics listen 127.0.0.1:4507
configure drift interval 2s
must "they are turned on" apply
check "they show the agents" eventually 5 says 'saltern_node_connected{node="w1"} 1' metrics
check "the jobs" says 'saltern_jobs_total{kind="apply",status="done"} 1' metrics
check "and the certificates" says 'saltern_certificate_expiry_timestamp_seconds{node="w1",name="kubelet"}' metrics
on w1 chmod 666 /etc/kubernetes/resolv.conf
check "drift shows" eventually 20 says 'saltern_node_drifted{node="w1"} 1' metrics
check "Prometheus' own linter accepts them" promtool_accepts
configure drift interval 10m

registry=$(lab address cp1):5000
registry_runs() {
  unpack docker-registry
  lab copy cp1 "$scratch/usr/bin/docker-registry" /root/docker-registry
  on cp1 openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout registry.key -out registry.crt \
    -subj /CN=registry -addext "subjectAltName=IP:${registry%:*}"
  # shellcheck disable=SC2016 # It is Perl.
  perl -e 'print "ada:", crypt($ARGV[0], q($2b$04$) . "s" x 21 . "e"), "\n"' "$password" | put cp1 /root/htpasswd
  put cp1 /root/registry.yaml <<EOF
version: 0.1
storage: {inmemory: {}}
http: {addr: "$registry", tls: {certificate: /root/registry.crt, key: /root/registry.key}}
auth: {htpasswd: {realm: lab, path: /root/htpasswd}}
EOF
  on cp1 systemd-run --unit registry /root/docker-registry serve /root/registry.yaml
  for name in team/direct library/mirrored; do
    eventually 20 on cp1 ctr --namespace k8s.io images push --local --tlscacert registry.crt --user "ada:$password" \
      "$registry/$name:1" "$busybox"
  done
}

# Usage: pulls NAME IMAGE
pulls() {
  kubectl run "$1" --image "$2" --image-pull-policy Always --overrides '{"spec": {"nodeName": "w1"}}' -- sleep 999
  kubectl wait --for condition=Ready --timeout 40s "pod/$1" || { kubectl describe pod "$1" | tail && return 1; }
}

must "a registry with its own CA and a password runs" registry_runs
configure registries "'$registry'" "{username: ada, password: '${password//\\/\\\\}', ca: '$(on cp1 cat registry.crt | xargs -d '\n')'}"
configure registries away.invalid "{mirrors: $registry}"
must "cluster.yaml names it, also as a mirror" apply
check "a pod pulls from it" pulls direct "$registry/team/direct:1"
check "and through it" pulls mirrored away.invalid/library/mirrored:1
check "a highstate changes nothing" changes_nothing

support_has_all_but_secrets() {
  local file
  saltern run w1 'logger --tag kubelet "pulling as https://ada:hush-hush@registry"'
  put cp1 /etc/saltern/states/top.sls <<<"{base: {w1: [netrc]}, cluster: [pull]}"
  put cp1 /etc/saltern/states/netrc.sls <<<"/root/.netrc: {file.managed: [contents: hush-hush, mode: '0600']}"
  put cp1 /etc/saltern/states/pull.sls <<<"pull: {kubernetes.applied: [dataset:
    {apiVersion: v1, kind: Secret, metadata: {name: pull, namespace: default}, stringData: {key: hush-hush}}]}"
  saltern highstate
  saltern support --output /root/support.tar.gz
  on cp1 sh -c 'mkdir support && tar xf support.tar.gz --strip-components 1 --directory support'
  for file in version.txt cluster.json status.json jobs/1.json nodes/{cp1,w1}/{plan.json,facts.json,system.txt,logs/kubelet.log}; do
    on cp1 test -s "support/$file"
  done
  says '"kube-apiserver' on cp1 cat support/nodes/cp1/plan.json
  { shared_keys && printf '%s\n' "${password%%\"*}" hush-hush; } >"$scratch/secrets"
  exits 1 on cp1 grep -rlF -f - support <"$scratch/secrets"
}

support_needs_no_master() {
  on w1 saltern support --local --output local.tar.gz
  says this-host/logs/saltern-agent.log on w1 tar tf local.tar.gz
}

on cp1 env SUDO_USER=ada saltern token create --ttl 1m >/dev/null
check "the audit trail says who made a token" says "token create" saltern audit --user ada
check "and how a job ended" eval "saltern audit --since 1h | grep -E 'root .* done +apply'"
check "support collects every node, and no secret" support_has_all_but_secrets
check "or one host, with no master" support_needs_no_master

is_plain() { ! grep -q $'\e' "$1" && grep -q "$2" "$1"; }
# Usage: on_a_terminal COMMAND
on_a_terminal() { on cp1 env TERM=xterm script --quiet --return --command "$1" /dev/null >"$scratch/shown"; }
check "piped, progress is plain lines" eval "saltern highstate &>$scratch/shown; is_plain $scratch/shown 'Converge w1'"
check "on a terminal, it has colour" eval "on_a_terminal 'saltern highstate'; grep -q $'\e\[32m' $scratch/shown"
check "and says that the job outlives a Ctrl-C" grep -q 'Ctrl-C does not stop the job' "$scratch/shown"
check "it has none with NO_COLOR" eval "on_a_terminal 'NO_COLOR=1 saltern highstate'; exits 1 grep $'\e\[3[0-9]m' $scratch/shown"
check "a closed pipe is no error" prints '' on cp1 sh -c '{ { sleep 0.2; saltern render cp1; saltern --help; } | true; } 2>&1'

stops_cleanly() {
  on w1 systemctl stop saltern-agent saltern-proxy
  on cp1 systemctl stop saltern-master
  prints 'success success' eval 'on w1 systemctl show --value --property Result saltern-agent saltern-proxy | xargs'
  prints success on cp1 systemctl show --value --property Result saltern-master
  on cp1 systemctl start saltern-master
  on w1 systemctl start saltern-agent saltern-proxy
}

feed_their_watchdogs() {
  local unit fed started
  for unit in saltern-{master,agent,proxy}; do
    fed=$(on cp1 systemctl show --value --property WatchdogTimestampMonotonic "$unit")
    started=$(on cp1 systemctl show --value --property ActiveEnterTimestampMonotonic "$unit")
    ((fed > started + 1000000)) || { echo "$unit has not" && return 1; }
  done
}

check "the daemons feed their watchdogs" eventually 40 feed_their_watchdogs
check "and stop cleanly" stops_cleanly

runs=$(unit_runs cp1)
check "the package is installed again" on cp1 dpkg --install saltern.deb
check "and purged" on cp1 dpkg --purge saltern
check "which restarts nothing" same "$runs" "$(unit_runs cp1)"
check "and leaves the cluster whole" eventually 30 changes_nothing

# Unoptimised, to be quick. In the checkout's target folder, cargo would take another commit's build for this one's.
cargo_installs() {
  local root=$checkout/target/installed
  run_cargo install --quiet --locked --debug --force --root "$root" --git "file://$checkout" saltern
  lab wipe cp1
  is_bare cp1
  lab copy cp1 "$root/bin/saltern" /root/.cargo/bin/saltern
  says "$(git -C "$checkout" rev-parse --short=7 HEAD)" on cp1 .cargo/bin/saltern --version
}

lab stop w1
must "cargo installs the last commit from a URL" cargo_installs
check "and that binary alone makes a cluster" on cp1 .cargo/bin/saltern bootstrap --config cluster.yaml
