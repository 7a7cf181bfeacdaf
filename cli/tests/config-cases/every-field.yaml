# One of everything.
# exit: 0
# shows: 2001:db8:42:100::/56
# shows: 2001:db8:42::/108
# shows: 10.233.3.0/24
# shows: 2001:db8:42:10a::/64
apiVersion: saltern/v1
kind: Cluster
name: demo
kubernetes:
  version: 1.34.3                  # default: the bundle's
  clusterDomain: cluster.local
  apiServer: {extraArgs: {}}       # likewise controllerManager, scheduler, etcd, proxy
  kubelet: {config: {}}            # merged into KubeletConfiguration
networks:                          # each range: one value or a list
  prefix: 2001:db8:42::/48         # the site's block, at most one for each family
  controlPlane: [192.0.2.0/24, 2001:db8:1::/64]    # chooses node addresses; default: the first node's
  workloadPlane: [192.0.2.0/24, 2001:db8:1::/64]   # carries pod traffic; default: controlPlane
  pods: [10.233.0.0/16, /56#1]     # default 10.233.0.0/16; the notation carves from prefix
  services: [10.96.0.0/12, /108#0] # default 10.96.0.0/12; the first sets the primary family
  nodeMask: {ipv4: 24, ipv6: 64}
  cni: routed                      # routed | vxlan | none
  mtu: 1500                        # default: from the nodes' interfaces
api: {name: api.demo.example, vip: 192.0.2.10, extraSANs: []}
access:                            # absent: no firewall rules
  api: [0.0.0.0/0, "::/0"]
  ssh: [198.51.100.0/24]
proxies: {http: "http://proxy.example:3128", https: "http://proxy.example:3128", noProxy: []}
nodeDefaults: {labels: {}, taints: []}
nodes:                             # nodes may also join by token without being listed
  cp1:
    roles: [master, control-plane, etcd, worker]   # default: [worker]
    addresses: [192.0.2.11, "2001:db8:1::11"]      # default: found in controlPlane
    podCIDRs: [/24#3, /64#a]       # carved from pods; default: the lowest free, kept for good
    labels: {rack: a1}             # a null value removes one of nodeDefaults'
    taints: ["dedicated=gpu:NoSchedule"]
