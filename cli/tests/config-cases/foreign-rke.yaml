# RKE's file has nearly the same name, and nodes too.
# exit: 2
# shows: this is an RKE cluster.yml
# hides: did you mean
# hides: no such key
nodes:
  - {address: 192.0.2.11, user: admin, role: [controlplane, etcd]}
