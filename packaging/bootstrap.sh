#!/bin/sh
# Turns this host into the first node of a cluster. It is safe to run again.
#
#   sudo packaging/bootstrap.sh [--config cluster.yaml] [--bundle saltern-bundle.tar]
#
# It only finds or builds the saltern binary; `saltern bootstrap` does the rest.
set -eu

here=$(dirname "$(readlink -f "$0")")
checkout=$(dirname "$here")

fail() {
  echo "error: $*" >&2
  exit 1
}

# Under sudo, cargo and the checkout are the invoking user's, and so is what gets built.
as_builder() {
  if [ "${SUDO_USER:-root}" != root ] && [ "$(stat -c %U "$checkout")" = "$SUDO_USER" ]; then
    set -- sudo -H -u "$SUDO_USER" -- sh -lc "$@"
  else
    set -- sh -c "$@"
  fi
  "$@"
}

# shellcheck disable=SC2016 # The builder's shell expands these.
builders_cargo() {
  as_builder 'PATH=$PATH:$HOME/.cargo/bin; cd "$0" && cargo "$@"' "$checkout" "$@"
}

build() {
  command -v cc >/dev/null || fail "building saltern takes a C compiler: install build-essential or gcc"
  echo "Building saltern" >&2
  builders_cargo build --release --locked -p saltern --target-dir target >&2 ||
    fail "saltern did not build: see cargo's message above. It takes Rust 1.95 or later. To use an installed one, run saltern bootstrap"
}

case " $* " in
  *" --help "* | *" -h "*) sed -n '2,/^set/s/^# \{0,1\}//p' "$0" && exit ;;
esac
[ "$(id -u)" = 0 ] || fail "bootstrap changes this host, so it needs root: run sudo $0${1+ $*}"

if [ -f "$here/saltern" ]; then
  saltern=$here/saltern
elif [ -f "$checkout/cli/Cargo.toml" ] && builders_cargo --version >/dev/null 2>&1; then
  # Ahead of an installed binary, which may be older than the checkout.
  build
  saltern=$checkout/target/release/saltern
elif ! saltern=$(PATH=$PATH:/usr/local/bin && command -v saltern); then
  fail "there is no saltern binary in $here or on PATH: copy it there, or install Rust and run this from a checkout"
fi
[ -x "$saltern" ] || fail "$saltern is not executable: run chmod +x $saltern"

exec "$saltern" bootstrap "$@"
