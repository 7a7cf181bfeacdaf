# shellcheck shell=bash disable=SC2154 # lib.sh sets the shared variables.
# What the journeys that drive a whole cluster share. cp1 is the master.

saltern() { on cp1 saltern "$@"; }
is_well() { saltern validate --wait 3m; }

# Usage: exits STATUS COMMAND...
exits() {
  local status=0
  "${@:2}" || status=$?
  ((status == $1)) || { echo "exit $status, not $1: ${*:2}" >&2 && return 1; }
}

# Usage: prints EXPECTED COMMAND... The command succeeds, and prints exactly that.
prints() {
  local said
  said=$("${@:2}") && same "$1" "$said"
}

# Usage: put NODE PATH. Writes standard input to a file there.
put() { cat >"$scratch/put" && lab copy "$1" "$scratch/put" "$2"; }

# Usage: configure SECTION KEY VALUE. Sets one line of /root/cluster.yaml, for `apply` to take up.
configure() {
  local config
  config=$(on cp1 cat /root/cluster.yaml)
  grep -q "^$1:" <<<"$config" || config+=$'\n'"$1:"
  sed -e "/^  $2: /d" -e "/^$1:/a\\  $2: $3" <<<"$config" | put cp1 /root/cluster.yaml
}

apply() { saltern apply /root/cluster.yaml --yes; }

# Usage: of_node NODE FILTER. Part of the node's entry in `saltern status`.
of_node() { saltern status --out json | jq -r --arg name "$1" ".nodes[] | select(.name == \$name) | $2"; }

# etcd's own list of its members, on one line.
etcd_members() {
  etcdctl cp1 member list --write-out json |
    jq -r '[.members[] | (.name // "unstarted") + (if .isLearner then "(learner)" else "" end)] | sort | join(" ")'
}

# One line of text for each part of the service-account key, the signing key and the encryption key.
shared_keys() {
  local file
  for file in sa.key controller-manager/signing-ca.key; do
    on cp1 grep -E '^[A-Za-z0-9+/=]{40,}$' "/etc/kubernetes/pki/$file" || return
  done
  on cp1 grep -oE '[A-Za-z0-9+/]{43}=' /etc/kubernetes/encryption.yaml
}

# The same search must find them on cp1, or it proves nothing.
holds_no_shared_key() {
  shared_keys >"$scratch/keys"
  on cp1 grep -rlF -f - /etc/kubernetes <"$scratch/keys" >"$scratch/holders"
  grep -F -e /sa.key -e /signing-ca.key -e /encryption.yaml -c "$scratch/holders" | grep -x 4
  exits 1 on "$1" grep -rlF -f - /etc /var/lib/saltern <"$scratch/keys"
}

# Usage: lacks NODE PATH...
lacks() {
  local path
  for path in "${@:2}"; do
    on "$1" test ! -e "$path" -a ! -L "$path" || { echo "$1 has $path" >&2 && return 1; }
  done
}

# The nodes with a CoreDNS pod that is ready and is not on its way out.
coredns_nodes() {
  kubectl -n kube-system get pods -l k8s-app=kube-dns -o json | jq -r '[.items[]
    | select(.metadata.deletionTimestamp == null and .status.containerStatuses[0].ready) | .spec.nodeName] | unique[]'
}

coredns_is_on_two_nodes() { coredns_nodes | wc -l | grep -x 2; }
