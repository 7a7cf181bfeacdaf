# kubeadm's file has several documents.
# exit: 2
# shows: this is a kubeadm config
# hides: did you mean
# hides: no such key
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
networking: {podSubnet: 10.244.0.0/16}
