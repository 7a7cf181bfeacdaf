# One run finds them all.
# exit: 2
# shows: 1.33
# shows: "a b"
# shows: NoSchedule
# shows: did you mean control-plane
# shows: dataDirs.etcd
# shows: used by the system
# shows: ../passwd
# shows: add a unit
kubernetes:
  version: 1.30
  extraFiles: {../passwd: text}
drift: {interval: 10}
nodes:
  w1:
    roles: controlplane
    labels: {rack: a b}
    taints: gpu=yes
    dataDirs: {etcd: data/etcd, kubelet: /var}
