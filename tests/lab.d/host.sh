# shellcheck shell=bash
# What the lab and the tests need of the machine they run on.

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Usage: need COMMAND-OR-FILE:PACKAGE...
need() {
  local pair missing=()
  for pair; do
    PATH=$PATH:/usr/sbin command -v "${pair%:*}" >/dev/null || [[ $pair == /* && -e ${pair%:*} ]] ||
      missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "error: install these first: ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing ${missing[*]}" >&2
  as_root apt-get update -qq >&2
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Runs cargo in the checkout. Under sudo, cargo and the checkout are the invoking user's.
# shellcheck disable=SC2016,SC2154 # The inner shell expands these; the caller sets `checkout`.
run_cargo() {
  local shell=(sh -c)
  if ((EUID == 0)) && [[ ${SUDO_USER:-root} != root && $(stat -c %U "$checkout") == "$SUDO_USER" ]]; then
    shell=(sudo -H -u "$SUDO_USER" -- sh -lc)
  fi
  "${shell[@]}" 'PATH=$PATH:$HOME/.cargo/bin; cd "$0" && exec cargo "$@"' "$checkout" "$@"
}

# Usage: build_binary PACKAGE [OPTION...]. Prints its path.
build_binary() {
  need cc:build-essential jq:jq
  run_cargo build --locked --package "$@" --message-format json-render-diagnostics |
    jq -r --arg name "$1" 'select(.target.name == $name) | .executable // empty'
}

# Usage: find_binary [--release]. Exports SALTERN_BIN, building it unless it is set.
# shellcheck disable=SC2120 # The option is optional.
find_binary() {
  [[ -n ${SALTERN_BIN:-} ]] || SALTERN_BIN=$(build_binary saltern "$@")
  if [[ ! -f $SALTERN_BIN || ! -x $SALTERN_BIN ]]; then
    echo "error: '$SALTERN_BIN' is not an executable: correct or unset SALTERN_BIN" >&2
    exit 1
  fi
  SALTERN_BIN=$(readlink -f "$SALTERN_BIN")
  export SALTERN_BIN
}

# Nodes share the host's kernel, and cannot load modules into it.
load_modules() {
  [[ -d /lib/modules/$(uname -r) ]] || return 0
  need modprobe:kmod
  modprobe -qa overlay veth bridge br_netfilter vxlan nf_conntrack nf_tables || true
}
