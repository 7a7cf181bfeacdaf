# Each would keep a component from starting, or be ignored.
# exit: 2
# shows: is under /home, which etcd's sandbox hides
# shows: oidc-ca-file: it names a file under /root
# shows: kubernetes.extraFiles, and name it
# shows: audit-log-path: the API server's sandbox
# shows: scheduler.extraArgs.bind-address
# shows: auth-token: it names a file under /var/tmp
# shows: etcd cannot read kubernetes.extraFiles
# shows: proxy-mode: kube-proxy ignores this flag
kubernetes:
  apiServer: {extraArgs: {oidc-ca-file: /root/ca.pem, audit-log-path: /var/log/audit.log}}
  scheduler: {extraArgs: {bind-address: 192.0.2.11}}
  etcd: {extraArgs: {auth-token: "jwt,pub-key=/var/tmp/a.pub", peer-crl-file: /etc/kubernetes/extra/crl.pem}}
  proxy: {extraArgs: {proxy-mode: ipvs}}
nodeDefaults:
  dataDirs: {etcd: /home/etcd}
