apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
  - token: tokens.onlyinthelab0001
nodeRegistration:
  imagePullPolicy: Never
  taints: []
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v@KUBERNETES@
imageRepository: lab.invalid
networking:
  podSubnet: 10.233.0.0/16
etcd:
  local:
    imageTag: "@ETCD@-0"
dns:
  imageTag: v@COREDNS@
---
# The rest is what the lab's cluster.yaml tells saltern.
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
conntrack: {maxPerCore: 0}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
