# Roles come from the master's inventory, never from the cluster.
base:
  '*':
    - saltern.roles.node
  'R@master':
    - saltern.roles.master
  'R@etcd':
    - saltern.roles.etcd
  'R@control-plane':
    - saltern.roles.control-plane

cluster:
  - saltern.objects.access
  - saltern.objects.addons
  - saltern.objects.coredns
  - saltern.objects.cluster-info
  - saltern.objects.removed
