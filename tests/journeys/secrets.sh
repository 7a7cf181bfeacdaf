#!/bin/bash
# No key, token or password is in a log, the job history or any process's arguments.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

password=pillar-$RANDOM-$RANDOM extra=extra-$RANDOM-$RANDOM

# From now on, notes the arguments of the node's processes many times a second.
watch_arguments() {
  put "$1" /root/watch <<'SCRIPT'
while sleep 0.05; do cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n'; done | awk '!seen[$0]++ { print; fflush() }'
SCRIPT
  on "$1" systemd-run --quiet --property StandardOutput=file:/root/arguments sh /root/watch
}

# The three places that are searched.
arguments() { on cp1 cat /root/arguments && on w1 cat /root/arguments; }
logs() {
  local node
  for node in cp1 w1; do
    on $node journalctl --all --output export
    on $node find /var/log -type f -not -path '/var/log/journal/*' -exec cat {} +
  done
  cat "$scratch/terminal"
}
job_history() {
  local id
  for id in $(saltern jobs --out json | jq '.[].id'); do
    saltern jobs show "$id" --out json
    saltern jobs follow "$id" --out json 2>&1 || true # It fails as the job did.
  done
}

# Runs a command as an operator does, and keeps what it prints.
typed() { "$@" 2>&1 | tee -a "$scratch/terminal"; }

joins_without_showing_its_token() {
  typed on w1 saltern join "$token" &
  eventually 10 on w1 sh -c 'grep -qszx "[-]" /proc/[0-9]*/cmdline'
  watch_arguments w1
  wait $!
}

# One line of each secret: keys in files, in kubeconfigs and in JSON, which takes in the root CAs'.
gather_secrets() {
  local node
  {
    printf '%s\n' "$password" "$extra" "${token##*.}"
    shared_keys
    for node in cp1 w1; do
      on $node grep -rhA1 'BEGIN PRIVATE KEY' /etc/kubernetes | grep -xE '[A-Za-z0-9+/]{64}'
      on $node grep -rhoP 'client-key-data: .{100}\K.{64}' /etc/kubernetes
      on $node grep -rahoP --exclude-dir={bundles,blobs} 'BEGIN PRIVATE KEY-----\\n\K[A-Za-z0-9+/]{64}' /var/lib/saltern
    done
  } | sort -u >"$scratch/secrets"
}

# Usage: found_in PLACE. Prints the secrets that are there.
found_in() {
  "$1" >"$scratch/$1" || return
  grep -aoFf "$scratch/secrets" "$scratch/$1" | sort -u || true
}

# Usage: is_clean PLACE TEXT. It has no secret and no token of any kind, but has the text that it should.
is_clean() {
  prints '' found_in "$1"
  exits 1 grep -aoE 'saltern1\.[0-9a-f]{8}\.' "$scratch/$1"
  grep -aqF -- "$2" "$scratch/$1"
}

finds_all_in() { prints "$(<"$scratch/secrets")" found_in "$1"; }

up --bare --workers 1
watch_arguments cp1
configure kubernetes extraFiles "{note.txt: {content: $extra, secret: true}}"
must "cp1 is bootstrapped" typed on cp1 bootstrap.sh --config /root/cluster.yaml
token=$(saltern token create --uses 2)
must "w1 joins, and its token leaves the process list at once" joins_without_showing_its_token

on cp1 mkdir -p /etc/saltern/{states,pillar}
put cp1 /etc/saltern/pillar/top.sls <<<"base: {cp1: [own]}"
put cp1 /etc/saltern/pillar/own.sls <<<"password: !secret $password"
put cp1 /etc/saltern/states/top.sls <<<"base: {cp1: [own]}"
put cp1 /etc/saltern/states/own.sls <<'EOF'
/root/password: {file.managed: [contents_pillar: password]}
cat /root/password /etc/kubernetes/pki/sa.key; false: cmd.run
EOF
on cp1 sed -i '1i # drift' /etc/kubernetes/{encryption.yaml,admin.conf,extra/note.txt}
check "a preview shows drift in files that hold secrets" says encryption.yaml typed saltern highstate --test
check "a highstate repairs them, and a state that prints secrets fails" refuses "<secret>" typed saltern highstate
check "a command prints them" says "<secret>" \
  typed saltern run cp1 "cat /root/password /etc/kubernetes/encryption.yaml /etc/kubernetes/extra/note.txt"
check "the pillar and the plan are shown" eval 'typed saltern pillar cp1 && typed saltern render cp1'

must "the secrets are gathered" gather_secrets
check "none is in a log, or was on the terminal" is_clean logs "token create ${token:9:8}"
check "none is in the job history" is_clean job_history "<secret>"
check "none was in any process's arguments" is_clean arguments --etcd-servers

put w1 /root/planted <"$scratch/secrets"
on w1 systemd-cat cat /root/planted
saltern run w1 "cat /root/planted" >/dev/null
on w1 systemd-run --quiet xargs --arg-file /root/planted sh -c 'sleep 60; true'
for place in logs job_history arguments; do
  check "planted on a worker, which knows them for no secrets, all are found in $place" eventually 10 finds_all_in $place
done
