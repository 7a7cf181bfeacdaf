#!/bin/bash
# The resources that need root keep the contract: a preview writes nothing, an apply converges,
# and a second apply is empty.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"

apply() { on cp1 saltern call --local --file-root /root/states --out json state.apply "$@"; }

# Any rewrite gives a file a new inode or a new time.
snapshot() {
  on cp1 find /etc /home /opt /var/lib/dpkg /var/lib/apt /var/cache/apt -printf '%p %i %C@\n' | sort
  on cp1 cat /proc/self/mounts /proc/sys/net/ipv4/ip_local_port_range
  run_of idle
}

run_of() { on cp1 systemctl show --value --property InvocationID "$1"; }

# Usage: ids_where CONDITION ARGUMENT... The states of an apply, which must succeed, that meet it.
ids_where() {
  apply "${@:2}" >"$scratch/report" || { cat "$scratch/report" >&2 && return 1; }
  jq -r "[.[][] | select($1) | .__id__] | sort[]" "$scratch/report"
}

keeps_the_contract() {
  local before pending changed
  before=$(snapshot)
  pending=$(ids_where '.result == null' "$1" test=True)
  same "$before" "$(snapshot)"
  changed=$(ids_where '.changes != {}' "$1")
  same "$pending" "$changed"
  [[ $changed ]]
  changed=$(ids_where '.result != true or .changes != {}' "$1")
  same '' "$changed"
}

# The node has no network, so apt gets a repository on disk, with two versions of one package.
make_repository() {
  on cp1 bash -e <<'EOF'
mkdir -p /srv/apt/tiny/{DEBIAN,etc}
cd /srv/apt
echo /etc/tiny.conf >tiny/DEBIAN/conffiles
echo setting >tiny/etc/tiny.conf
for version in 1.0 2.0; do
  printf '%s\n' 'Package: tiny' "Version: $version" 'Architecture: all' 'Maintainer: Nobody <nobody@lab.invalid>' \
    'Description: nothing much' >tiny/DEBIAN/control
  deb=tiny_$version.deb
  dpkg-deb --build tiny "$deb"
  cat tiny/DEBIAN/control - >>Packages <<<"Filename: ./$deb
Size: $(stat -c %s "$deb")
SHA256: $(sha256sum "$deb" | cut -d' ' -f1)
"
done
rm -f /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list
EOF
}

is_all_present() {
  same 'ada crew 640' "$(on cp1 stat -c '%U %G %a' /opt/ada/notes)"
  same 'ada 600' "$(on cp1 stat -c '%U %a' /home/ada/.ssh/authorized_keys)"
  same 'ada crew' "$(on cp1 cat /home/ada/groups)"
  says "ada:\$6\$salt\$hash:" on cp1 getent shadow ada
  says 50000 on cp1 sysctl net.ipv4.ip_local_port_range
  same built_in "$(on cp1 cat /etc/modules-load.d/saltern.conf)"
  says tmpfs on cp1 findmnt '/opt/scratch space'
  says 192.0.2.99 on cp1 getent --service files hosts db.example
  says 1.0 on cp1 dpkg-query --show tiny
  on cp1 systemctl is-active idle
  on cp1 systemctl is-enabled idle
  says no on cp1 systemctl show --value --property NeedDaemonReload idle
}

is_all_changed() {
  same ada "$(on cp1 id -Gn ada)"
  says noexec,relatime,size=2048k on cp1 findmnt '/opt/scratch space'
  says 2.0 on cp1 dpkg-query --show tiny
  refuses disabled on cp1 systemctl is-enabled idle
}

is_all_gone() {
  on cp1 test ! -e /home/ada -a ! -e /etc/tiny.conf
  same '' "$(on cp1 grep -s -e ada: -e crew -e scratch -e db.example /etc/{passwd,group,fstab,hosts} /proc/self/mounts)"
  refuses inactive on cp1 systemctl is-active idle
}

# Usage: repairs COMMAND...
repairs() {
  on cp1 "$@"
  keeps_the_contract present
  is_all_present
}

restarts_after() {
  local run
  run=$(run_of idle)
  repairs "$@"
  [[ $(run_of idle) != "$run" ]]
}

reloads() { on cp1 journalctl --quiet --identifier systemd --grep '^Reloading\.' | wc -l; }

shares_reloads() {
  local before
  before=$(reloads)
  keeps_the_contract many
  holds "$(($(reloads) - before))" '1 2'
}

fails_early() {
  local began=$SECONDS
  refuses 'no such flag' apply crashing
  ((SECONDS - began < 30))
}

up --bare --workers 0
on cp1 mkdir /root/states
for file in "$checkout"/tests/journeys/resources/*.sls; do lab copy cp1 "$file" "/root/states/${file##*/}"; done
must "apt has a repository" make_repository

must "making things keeps the contract" keeps_the_contract present
check "they are all there" is_all_present
check "a flipped sysctl is repaired" repairs sysctl 'net.ipv4.ip_local_port_range=30000 40000'
check "so is one that would be lost at boot" repairs rm /etc/sysctl.d/zz-saltern.conf
check "a stopped and disabled unit is repaired" repairs systemctl disable --now idle
check "so is one whose link was deleted" repairs rm /etc/systemd/system/multi-user.target.wants/idle.service
check "so is a masked one" restarts_after sh -c \
  'ln -sf /dev/null /etc/systemd/system/idle.service && systemctl daemon-reload'
check "an edited unit is restored and restarted" restarts_after sed -i s/infinity/1d/ /etc/systemd/system/idle.service
check "changing things keeps the contract" keeps_the_contract changed
check "they have all changed" is_all_changed
check "removing things keeps the contract" keeps_the_contract absent
check "they are all gone" is_all_gone
check "ten new units share their reloads" shares_reloads
check "a unit that keeps crashing fails early, with its log" fails_early
