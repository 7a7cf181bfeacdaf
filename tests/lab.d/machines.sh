# shellcheck shell=bash disable=SC2154 # tests/lab sets the shared variables.
# A node's disk and its power. $lab/nodes/NAME holds its number, its disk and what is running of it.

idle_units=(
  systemd-{udevd,binfmt,logind,pstore,random-seed,firstboot,remount-fs}.service {ldconfig,console-getty}.service
  getty.target {apt-daily,apt-daily-upgrade,dpkg-db-backup,fstrim}.timer proc-sys-fs-binfmt_misc.automount
  sys-kernel-{debug,tracing,config}.mount sys-fs-fuse-connections.mount dev-hugepages.mount
)

number_of() { echo "$(<"$lab/nodes/$1/number")"; }

lab_nodes() {
  local file
  for file in "$lab"/nodes/*/number; do basename "${file%/number}"; done
}

# Prints the pid of a node's systemd. Its start time tells it from a stranger with the same pid.
init_of() {
  local pid started stat
  { read -r pid started <"$lab/nodes/$1/init" && read -ra stat <"/proc/$pid/stat"; } 2>/dev/null &&
    [[ ${stat[21]} == "$started" ]] && echo "$pid"
}

is_running() { init_of "$1" >/dev/null; }
is_off() { ! is_running "$1"; }

must_exist() {
  if ! is_name "$1" || [[ ! -f $lab/nodes/$1/number ]]; then
    fail "there is no node $1, only: $(lab_nodes | xargs)"
  fi
}

must_run() {
  must_exist "$1"
  is_running "$1" || fail "$1 is stopped: run tests/lab start $1"
}

# cpN is 10 + N and wN is 20 + N. Any other name takes the lowest free number from 100.
register() {
  local number=100
  if [[ $1 =~ ^cp([1-9])$ ]]; then
    number=$((10 + BASH_REMATCH[1]))
  elif [[ $1 =~ ^w([1-9]|[1-7][0-9])$ ]]; then
    number=$((20 + BASH_REMATCH[1]))
  else
    while grep -qx $number /dev/null "$lab"/nodes/*/number; do number=$((number + 1)); done
  fi
  mkdir -p "$lab/nodes/$1"
  echo $number >"$lab/nodes/$1/number"
}

# The root is an overlay on the image. /var is a plain folder, as containerd's overlays cannot nest.
make_disk() (
  disk=$lab/nodes/$1/disk
  mkdir -p "$disk"/{work,upper/{etc/systemd/{system,journald.conf.d},usr/local/bin}}
  cp -a "$lab/image/var" "$disk/var"
  cd "$disk/upper" || exit

  echo "$1" >etc/hostname
  tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
  printf '127.0.0.1 localhost\n::1 localhost\n%s %s\n' "$(lab_address "$1")" "$1" >etc/hosts
  echo "nameserver $(lab_address outside)" >etc/resolv.conf
  printf '[Journal]\nReadKMsg=no\nRateLimitBurst=0\nSystemMaxUse=256M\n' >etc/systemd/journald.conf.d/lab.conf
  for unit in "${idle_units[@]}"; do ln -s /dev/null "etc/systemd/system/$unit"; done

  if has_sshd; then
    admit_operator "$1"
    return
  fi
  cp --reflink=auto "$lab/saltern" "$checkout/packaging/bootstrap.sh" usr/local/bin/
  if [[ $1 == cp1 ]]; then
    install -d -m 700 root
    [[ ! -e $lab/cluster.yaml ]] || cp "$lab/cluster.yaml" root/
    ln -sfn "$(readlink "$lab/bundle")" "$lab/nodes/$1/bundle"
  fi
)

power_on() {
  local node=$lab/nodes/$1
  plug_in "$1"
  setsid --fork "$parts/boot" "$node" "$lab/image" "$(namespace_of "$1")" </dev/null >"$node/console" 2>&1
}

has_booted() { on "$1" systemctl is-active --quiet multi-user.target &>/dev/null; }

await_boot() {
  within 60 has_booted "$1" || fail "$1 did not boot. Its console ends: $(tail "$lab/nodes/$1/console")"
}

# The cable goes first, so that peers hear no goodbye from the node's sockets.
power_off() {
  local node=$lab/nodes/$1 init cgroup
  unplug "$1"
  if init=$(init_of "$1"); then
    kill -KILL "$init"
    within 120 is_off "$1" || fail "$1 does not stop: process $init is stuck in the kernel"
  fi
  if [[ -f $node/cgroups ]]; then
    while read -r cgroup; do
      within 10 remove_cgroup "$cgroup" || say "could not remove the cgroup $cgroup"
    done <"$node/cgroups"
  fi
  rm -f "$node"/{init,cgroups}
}

remove_cgroup() { find "$1" -depth -type d -delete 2>/dev/null || [[ ! -d $1 ]]; }

# Replaces this shell with a command inside a node.
lab_on() {
  must_run "$1"
  exec nsenter --target "$(init_of "$1")" --mount --uts --ipc --net --pid --cgroup \
    /usr/bin/env -i -C /root HOME=/root LANG=C.UTF-8 TERM="${TERM:-dumb}" KUBECONFIG=/etc/kubernetes/admin.conf \
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "${@:2}"
}

on() { (lab_on "$@"); }

lab_start() {
  must_exist "$1"
  is_off "$1" || return 0
  power_off "$1" # It may have halted by itself, and left its cable and cgroups.
  power_on "$1"
  await_boot "$1"
}

lab_stop() {
  must_exist "$1"
  power_off "$1"
}

lab_add() {
  if ! is_name "$1" || [[ $1 == vip || $1 == outside ]]; then misuse "'$1' cannot be a node's name"; fi
  [[ ! -d $lab/nodes/$1 ]] || fail "there is a node $1 already: to rebuild it, run tests/lab wipe $1"
  { flock 9 && register "$1"; } 9>"$lab/lock"
  make_disk "$1"
  lab_start "$1"
}

lab_wipe() {
  lab_stop "$1"
  rm -rf --one-file-system "$lab/nodes/$1/disk"
  make_disk "$1"
  lab_start "$1"
}

# By rename, so that it can replace a running program.
# shellcheck disable=SC2016 # The node's shell expands these.
lab_copy() {
  local mode
  [[ -f $2 ]] || fail "$2 is not a file"
  mode=$(stat -L -c %a "$2")
  on "$1" sh -c 'mkdir -p "$(dirname "$0")" && cat >"$0.new" && chmod "$1" "$0.new" && mv -T "$0.new" "$0"' \
    "$3" "$mode" <"$2"
}

lab_push() {
  local node
  find_binary
  install "$SALTERN_BIN" "$lab/saltern"
  [[ ! -d $operator_home/bin ]] || install "$SALTERN_BIN" "$operator_home/bin/saltern"
  for node in $(lab_nodes); do
    is_off "$node" || lab_copy "$node" "$lab/saltern" /usr/local/bin/saltern
  done
}

lab_down() {
  local node
  for node in $(lab_nodes); do power_off "$node" & done
  wait
  for node in $(lab_nodes); do is_off "$node" || fail "$node is still running, so its disk stays"; done
  remove_switch
  rm -rf --one-file-system "$lab"
}
