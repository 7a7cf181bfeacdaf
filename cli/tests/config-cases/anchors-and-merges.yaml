# YAML's own way to share settings.
# exit: 0
# shows: rack: a1
# shows: rack: b2
# shows: - etcd - worker
nodes:
  a: &store {roles: 'etcd, Worker', labels: {rack: a1}}
  b: {<<: *store, labels: {rack: b2}}
