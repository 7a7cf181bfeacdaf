#!/bin/sh
# Managed by saltern. At shutdown, gives the pods' processes 10 s to end, where systemd would wait for 90.

# The unit is also stopped by hand and by `saltern reset`.
[ "$(systemctl is-system-running)" = stopping ] || exit 0
# If this whole machine is itself a pod, its cgroups tell nothing.
if grep -q /kubepods /proc/1/cgroup; then exit 0; fi

# Usage: processes PATTERN. The ids of those whose cgroup matches.
processes() { grep -lsE "$1" /proc/[0-9]*/cgroup | cut -d/ -f3; }

# systemd has signalled those in its own kubepods.slice, and to some programs a second signal means "at once".
for id in $(processes /kubepods/); do kill -TERM "$id" 2>/dev/null; done
tenths=100
while [ -n "$(processes /kubepods)" ] && [ $tenths -gt 0 ]; do
  sleep 0.5
  tenths=$((tenths - 5))
done
for id in $(processes /kubepods); do kill -KILL "$id" 2>/dev/null; done
exit 0
