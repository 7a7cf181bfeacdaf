# exit: 2
# shows: cluster.yaml:9: kubernetes.kubelet.config.maxPod: the kubelet 1.35 has no such setting did you mean maxPods?
# shows: it comes with 1.36
# shows: kube-proxy takes a list here
apiVersion: saltern/v1
kind: Cluster
kubernetes:
  version: 1.35
  kubelet: {config: {maxPod: 200, tlsCurvePreferences: [29]}}
  proxy: {config: {nodePortAddresses: 192.0.2.0/24}}
