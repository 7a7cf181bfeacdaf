# shellcheck shell=bash disable=SC2154,SC2034 # tests/vm and the lab's supplies share their variables.
# The virtual machine. It stands in for the lab's node cp1, so that a journey's helpers work on it.
# QEMU runs in a network namespace with only loopback, and is reached there by SSH.

cache=${LAB_CACHE:-$HOME/.cache/saltern-lab}
machine=$cache/vm
machine_packages=linux-image-cloud-amd64,initramfs-tools,udev,e2fsprogs,openssh-server,sudo,debootstrap
PATH=$PATH:/usr/sbin:/sbin

say() { echo "vm: $*" >&2; }
fail() { say "$@" && exit 1; }
# shellcheck source=tests/lab.d/supplies.sh
source "$checkout/tests/lab.d/supplies.sh"

lab() {
  case $1 in
    on) in_machine "${@:3}" ;;
    kubectl) in_machine kubectl --kubeconfig /etc/kubernetes/admin.conf "${@:2}" ;;
    nodes) echo cp1 ;;
    down) power_off && rm -rf --one-file-system "$machine" ;;
  esac
}

qemu_pid() { local pid && pid=$(cat "$machine/pid" 2>/dev/null) && grep -qsF "$machine/pid" "/proc/$pid/cmdline" && echo "$pid"; }

in_machine() {
  local pid
  pid=$(qemu_pid) || fail "the machine is off"
  nsenter --net --target "$pid" ssh -F "$machine/ssh_config" cp1 "${*@Q}"
}

prepare_machine() {
  [[ $(uname -m) == x86_64 ]] || fail "the machine is an amd64 one, and needs such a binary"
  need qemu-system-x86_64:qemu-system-x86 ssh:openssh-client mkfs.ext4:e2fsprogs
  # Inside another virtual machine, KVM may be offered and then hang.
  accelerator=${VM_ACCEL:-tcg}
  bundle_options=()
  gather_supplies
  system=$cache/system-$(fingerprint <<<"$node_packages,$machine_packages")
  [[ -d $system ]] || build_image "$system" "$node_packages,$machine_packages"
  lab down
  mkdir "$machine"
  "$checkout/packaging/build" --binary "$SALTERN_BIN" --out "$machine/packages" >/dev/null
  ssh-keygen -q -t ed25519 -N '' -f "$machine/key"
  printf '%s\n' 'HostName 127.0.0.1' 'Port 2222' 'User root' "IdentityFile \"$machine/key\"" 'BatchMode yes' \
    'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' 'LogLevel error' 'ConnectTimeout 20' \
    'ServerAliveInterval 20' >"$machine/ssh_config"
  make_disks
  bundle=/root/.cache/saltern-lab/${bundle##*/}
}

# The system, with a user, an address and swap. It has the lab's supplies too, as it can fetch nothing.
make_disks() (
  umask 022
  cp -a "$system" "$machine/root"
  cd "$machine/root" || exit
  echo cp1 >etc/hostname
  printf '127.0.0.1 localhost\n127.0.1.1 cp1\n' >etc/hosts
  echo 'nameserver 192.0.2.3' >etc/resolv.conf
  printf '/dev/vda / ext4 defaults 0 1\n/dev/vdb none swap sw 0 0\n' >etc/fstab
  printf '[Match]\nName=en*\n[Network]\nAddress=192.0.2.15/24\nGateway=192.0.2.2\nIPv6AcceptRA=no\n' \
    >etc/systemd/network/wired.network
  systemctl --root . --quiet enable systemd-networkd
  chroot . useradd --create-home admin
  echo 'admin ALL=(ALL) NOPASSWD: ALL' >etc/sudoers.d/admin
  install -D -m 600 ../key.pub root/.ssh/authorized_keys
  mkdir -p srv/checkout root/.cache/saltern-lab
  cp ../packages/*.deb srv/saltern.deb
  cp -a "$checkout"/{tests,packaging} srv/checkout/
  cp -a "$image" "$bundle" root/.cache/saltern-lab/
  cd ..
  mkfs.ext4 -q -d root disk 16G >/dev/null
  rm -rf --one-file-system root
  install -m 600 /dev/null swap
  truncate --size 512M swap
  mkswap --quiet swap
)

power_on() {
  local processor=host
  # The oldest that Kubernetes' builds run on is the quickest to emulate.
  [[ $accelerator == kvm ]] || processor=Nehalem
  unshare --net sh -c 'ip link set lo up && exec "$@"' - qemu-system-x86_64 -daemonize -pidfile "$machine/pid" \
    -accel "$accelerator" -cpu $processor -smp 2 -m 4096 -nodefaults -display none -serial "file:$machine/console" \
    -kernel "$system/vmlinuz" -initrd "$system/initrd.img" -append 'root=/dev/vda console=ttyS0 mitigations=off quiet' \
    -drive "file=$machine/disk,format=raw,if=virtio,cache=unsafe" -drive "file=$machine/swap,format=raw,if=virtio" \
    -nic user,model=virtio-net-pci,restrict=on,ipv6=off,net=192.0.2.0/24,hostfwd=tcp:127.0.0.1:2222-192.0.2.15:22
  eventually 300 in_machine true || { tail "$machine/console" && return 1; }
}

boot_id() { in_machine cat /proc/sys/kernel/random/boot_id; }
has_booted_since() { local now && now=$(boot_id) && [[ $now != "$1" ]]; }

reboot_machine() {
  local before
  before=$(boot_id)
  in_machine systemd-run --on-active 1 systemctl reboot
  eventually 600 has_booted_since "$before"
}

power_off() {
  local pid
  pid=$(qemu_pid) || return 0
  kill "$pid"
  eventually 30 test ! -e "/proc/$pid/cwd"
}
