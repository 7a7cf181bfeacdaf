# The neighbours of those that cannot.
# exit: 0
kubernetes:
  apiServer: {extraArgs: {oidc-ca-file: /rootfs/ca.pem, audit-log-path: "-"}}
  controllerManager: {extraArgs: {bind-address: 0.0.0.0}}
  proxy: {extraArgs: {v: 4, feature-gates: Example=true, log-flush-frequency: 1s}}
nodeDefaults:
  dataDirs: {etcd: /srv/etcd, containerd: /home/containerd}
