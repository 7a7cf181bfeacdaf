# Variables have no apiVersion.
# exit: 2
# shows: this is Kubespray's Ansible variables
# hides: did you mean
# hides: no such key
kube_version: 1.34.3
cluster_name: demo
