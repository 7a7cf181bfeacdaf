# Each is refused by name, with the field to use.
# exit: 2
# shows: extraArgs.data-dir
# shows: dataDirs
# shows: initial-cluster-state
# shows: networks.services
# shows: clusterDNS
# shows: authentication.anonymous
# shows: node-ip
# shows: Node,RBAC
# shows: containerd.config.root
kubernetes:
  etcd: {extraArgs: {data-dir: /data, initial-cluster-state: new}}
  apiServer: {extraArgs: {--service_cluster_ip_range: 10.0.0.0/24, authorization-mode: AlwaysAllow}}
  kubelet: {config: {clusterDNS: [10.0.0.10], authentication: {anonymous: {enabled: true}}}}
nodes:
  w1:
    kubelet: {extraArgs: {node-ip: 192.0.2.1}}
    containerd: {config: {root: /data}}
