# shellcheck shell=bash disable=SC2154,SC2016 # lib.sh sets the shared variables; inner shells expand the rest.
# What the operator of the laptop journey does. Their folder is `cluster`.

# shellcheck source=tests/lab.d/host.sh
source "$checkout/tests/lab.d/host.sh"
need git:git faketime:faketime

me() { lab outside --operator env "$@"; }
saltern() { me saltern "$@"; }
# The same user, with a login of its own.
ci() { me SALTERN_HOME=/mnt/ci saltern "$@"; }
# Usage: write PATH. Writes standard input to a file of the operator's.
write() { me sh -c 'mkdir -p "$(dirname "$0")" && cat >"$0"' "$1"; }

own_kubectl() {
  me test -x bin/kubectl || { on cp1 sh -c 'cat "$(command -v kubectl)"' | write bin/kubectl && me chmod +x bin/kubectl; }
  me kubectl "$@"
}

commit() {
  me sh -ec 'cd cluster; git init -q; git add -A; git -c user.name=operator -c user.email=operator@lab.invalid commit -qm change'
}

# Usage: motd TEXT [FOLDER]
motd() {
  echo "base: {'*': [motd]}" | write "${2:-cluster}/states/top.sls" &&
    echo "/etc/motd.d/lab: {file.managed: [contents: $1, makedirs: true]}" | write "${2:-cluster}/states/motd.sls"
}

motd_is() { prints "$1" on w1 cat /etc/motd.d/lab; }
revisions_are() { prints "$1" eval 'saltern config list --out json | jq length'; }

untouched() {
  local node
  for node; do
    lacks "$node" /usr/local/bin/saltern /etc/saltern /var/lib/saltern && on "$node" sh -c '! ls -d /var/lib/.saltern-up.*' || return
  done
}

up_changes_nothing() {
  local before
  before=$(unit_runs cp1 && unit_runs w1 && saltern config list && saltern operator list)
  saltern up cluster
  same "$before" "$(unit_runs cp1 && unit_runs w1 && saltern config list && saltern operator list)"
}

# Usage: block NODE MATCH... Drops those packets from the operator's machine.
block() {
  on "$1" nft "add table ip site; add chain ip site input { type filter hook input priority -10; };
    add rule ip site input ip saddr $(lab address outside) ${*:2} drop"
}
unblock() { on "$1" nft delete table ip site; }

# Usage: interrupt_up NODE PATH. Kills an up once that has appeared.
interrupt_up() {
  "$checkout/tests/lab" outside --operator saltern up cluster &
  eventually 120 on "$1" test -e "$2"
  kill $!
  exits 143 wait $!
  eventually 30 on "$1" sh -c '! ls -d /var/lib/.saltern-up.*'
}

add_secret() {
  echo "base: {'*': [db]}" | write cluster/pillar/top.sls
  echo s3cr3t-w0rd | saltern encrypt password | write cluster/pillar/db.sls
  motd one
  me sh -c 'cat >>cluster/states/motd.sls' <<<'/etc/password: {file.managed: [contents: "{{ pillar.password }}"]}'
  commit
  exits 1 me grep -r s3cr3t cluster
}

preview_shows_no_secret() {
  me git clone -q cluster review
  me sh -c 'cat >>review/states/motd.sls' <<<'/etc/leak: {file.managed: [contents: "got {{ pillar.password | upper }}"]}'
  { exits 3 ci apply review --test --detailed-exit-code && ci pillar w1 && ci render w1; } &>"$scratch/seen"
  grep -F /etc/leak "$scratch/seen"
  exits 1 grep -i s3cr3t "$scratch/seen"
}

stale_checkout_is_refused() {
  me git clone -q cluster stale
  motd two && commit && saltern apply cluster
  refuses "has not seen" saltern apply stale
  motd_is two
  me git -C stale pull -q
  motd three stale && saltern apply stale && motd_is three
}

edit_in_place_stays() {
  on cp1 sed -i s/three/four/ /etc/saltern/states/motd.sls
  on cp1 saltern highstate && motd_is four
  refuses states/motd.sls saltern apply stale
  saltern init again
  saltern apply again --test --detailed-exit-code
}

image_is_added() {
  on w1 sh -c 'ctr -n k8s.io images export /root/image.tar "$0" && cat /root/image.tar' "$busybox" |
    saltern image add - --name lab.invalid/mine:1
  says lab.invalid/mine:1 on w2 ctr -n k8s.io images list
}

is_running() { saltern jobs --out json | jq -e '.[-1].status == "running"'; }

job_outlasts_a_cut() {
  saltern run w1 'until test -e /run/go; do sleep 0.2; done; echo finished' &>"$scratch/cut" &
  eventually 20 is_running
  block cp1 udp dport 4506
  exits 1 wait $!
  unblock cp1
  on w1 touch /run/go
  # shellcheck disable=SC2046 # Each word is an argument.
  says finished me $(grep -o 'saltern jobs follow [0-9]*' "$scratch/cut")
}

removal_ends_a_follow() {
  on cp1 systemd-run --quiet saltern run w1 'sleep 60'
  eventually 20 is_running
  ci jobs follow &>"$scratch/followed" &
  eventually 20 grep Job "$scratch/followed"
  saltern operator remove ci
  eventually 3 grep "removed the operator ci" "$scratch/followed"
  refuses "was removed" ci status
}

# Usage: timed NAME COMMAND... Adds its milliseconds to that file.
timed() {
  sync
  local began=${EPOCHREALTIME/./}
  "${@:2}"
  echo $(((${EPOCHREALTIME/./} - began) / 1000)) >>"$scratch/$1"
}

build_by_hand() {
  local node joins=()
  on cp1 bootstrap.sh --config /root/cluster.yaml
  for node in cp2 cp3 w1 w2; do
    on $node saltern join "$(on cp1 saltern token create --name $node)" &
    joins+=($!)
  done
  for node in "${joins[@]}"; do wait "$node"; done
}

s3_id=lab-backups s3_secret=lab-secret-key

s3_server() { echo "http://$(lab address outside):9000"; }
with_s3_login() { me AWS_ACCESS_KEY_ID=$s3_id AWS_SECRET_ACCESS_KEY=$s3_secret "$@"; }

# Usage: s3 KEY [OPTION...]
s3() {
  lab outside curl --silent --show-error --fail --aws-sigv4 aws:amz:us-east-1:s3 --user $s3_id:$s3_secret \
    --header x-amz-content-sha256:UNSIGNED-PAYLOAD "$(s3_server)/backups/$1" "${@:2}"
}

start_s3() {
  local minio=${LAB_CACHE:-$HOME/.cache/saltern-lab}/minio
  [[ -x $minio/bin/minio ]] || micromamba create --yes --override-channels --channel conda-forge --prefix "$minio" minio-server
  # It ends with the journey at the latest.
  "$checkout/tests/lab" outside env MINIO_ROOT_USER=$s3_id MINIO_ROOT_PASSWORD=$s3_secret MINIO_BROWSER=off MINIO_UPDATE=off \
    sh -c '"$@" & while test -d "$0"; do sleep 1; done; kill $!' "$scratch/s3" \
    "$minio/bin/minio" server --certs-dir "$scratch/certs" "$(mkdir "$scratch/s3" && echo "$scratch/s3")" &>"$scratch/s3.log" &
  eventually 60 s3 '' --request PUT
  for key in demo/notes.txt demo-2/demo-x-20200101T000000Z.backup.age; do s3 $key --request PUT --data other; done
}

stop_s3() { as_root rm -rf "$scratch/s3"; }

# Usage: use_s3 SECRET
use_s3() {
  me sed -i '/^metrics:/,$d' cluster/cluster.yaml
  me sh -c 'cat >>cluster/cluster.yaml' <<YAML
metrics: {listen: "127.0.0.1:4507"}
backup:
  interval: 15s
  keep: 2
  s3:
    endpoint: $(s3_server)
    bucket: backups
    prefix: demo/
    accessKeyId: $s3_id
$(echo "$1" | saltern encrypt secretAccessKey | sed 's/^/    /')
YAML
  commit && saltern apply cluster
}

leader_metrics() { on "$(saltern status --out json | jq -r .leader)" curl --silent --fail http://127.0.0.1:4507/metrics; }

s3_has_rotated() {
  s3 '?prefix=demo%2F' | grep -oE 'demo/[^<]*backup.age' >"$scratch/held" || return
  sort -u -o "$scratch/ever" <(cat "$scratch/held" "$scratch/ever" 2>/dev/null)
  (($(wc -l <"$scratch/held") == 2 && $(wc -l <"$scratch/ever") > 2))
}
