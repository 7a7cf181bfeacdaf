# No bridge is asked for, but the table is there for etcd's source address.
# run: render e1 --config {}
# exit: 0
# shows: net.ipv4.ip_forward
# shows: The nftables table is in place
# shows: config_path
# shows: onlyif: ["test -e /etc/saltern/kube-proxy.rules"]
# hides: br_netfilter
# hides: bridge-nf-call
kubernetes: {proxy: {enabled: false}}
networks: {cni: none}
nodes:
  e1: {roles: [master, etcd], addresses: 192.0.2.11}
