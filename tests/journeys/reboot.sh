#!/bin/bash
# A plain reboot gives pods a short time to stop, and nothing else stops them.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

# As a container's first process, httpd ignores SIGTERM.
stubborn_process() { on cp1 pidof httpd; }

start_polite_pod() {
  kubectl apply -f - <<YAML
apiVersion: v1
kind: Pod
metadata: {name: polite}
spec:
  nodeName: cp1
  volumes: [{name: out, hostPath: {path: /root}}]
  containers:
    - name: main
      image: $busybox
      imagePullPolicy: Never
      volumeMounts: [{name: out, mountPath: /out}]
      command: [sh, -c, "trap 'sleep 2; touch /out/stopped; exit' TERM; while :; do sleep 1; done"]
YAML
  kubectl wait --for condition=Ready --timeout 120s pod/polite
}

pods_outlast_the_units() {
  local before
  before=$(stubborn_process)
  on cp1 systemctl stop kubelet saltern-pods containerd
  prints "$before" stubborn_process
  saltern highstate
  on cp1 systemctl restart kubelet saltern-pods containerd
  prints "$before" stubborn_process
  lacks cp1 /root/stopped
}

is_off() { ! on cp1 true; }

shuts_down() {
  on cp1 mkdir -p /var/log/journal
  on cp1 journalctl --flush
  on cp1 systemctl reboot || true
  eventually 30 is_off
}

nothing_timed_out() {
  on cp1 journalctl --no-pager --identifier systemd >"$scratch/journal"
  grep 'Stopped kube-apiserver' "$scratch/journal"
  exits 1 grep 'timed out' "$scratch/journal"
}

up --workers 0
must "pods start" eval 'serve web cp1; start_polite_pod'
check "they outlast a stop and a restart of the node's units" pods_outlast_the_units
must "the node shuts down within 30 s" shuts_down
must "and boots" eval 'lab stop cp1 || true; lab start cp1'
check "a pod had the time to stop by itself" on cp1 test -e /root/stopped
check "no unit was killed at its timeout" nothing_timed_out
check "the pods are served again" eventually 120 reaches polite web
