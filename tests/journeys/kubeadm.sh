#!/bin/bash
# What tools and charts expect of a kubeadm-shaped cluster. KUBEADM names a ready kubeadm; otherwise it is fetched.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

vip=192.0.2.10
manifests=/etc/kubernetes/manifests
excluded=node.kubernetes.io/exclude-from-external-load-balancers

# Usage: static_pod NAME
static_pod() {
  put w1 "$manifests/$1.yaml" <<EOF
apiVersion: v1
kind: Pod
metadata: {name: $1}
spec: {containers: [{name: c, image: '$busybox', command: [sleep, '9999']}], terminationGracePeriodSeconds: 0}
EOF
}

dns_pod_resolves() {
  local server address
  server=$(kubectl -n kube-system get pods -l k8s-app=kube-dns --field-selector status.phase=Running \
    -o 'jsonpath={.items[0].status.podIP}')
  address=$(pod_addresses web)
  says "$address" kubectl exec web -- nslookup -type=a "${address//./-}.default.pod.cluster.local." "$server"
}

# As a stranger would: first without trust, then with the CA that it was given.
cluster_info_leads_to_the_api() {
  local config
  config=$(on w1 curl -sfk "https://$(lab address cp1):6443/api/v1/namespaces/kube-public/configmaps/cluster-info" |
    jq -r .data.kubeconfig)
  holds "server: https://$vip:6443" "$config"
  sed -n 's/.*certificate-authority-data: //p' <<<"$config" | base64 --decode | put w1 /root/ca.crt
  on w1 cmp /root/ca.crt /etc/kubernetes/pki/ca.crt
  eventually 20 on w1 curl -sf --cacert /root/ca.crt "https://$vip:6443/version"
}

kubeadm_reads_the_pki() {
  local said
  said=$(on cp1 /root/kubeadm certs check-expiration)
  same 13 "$(grep -c ' UTC ' <<<"$said")" || { echo "$said" && return 1; }
}

node_port_answers() { prints web lab outside curl -sfm2 "http://$1:30080/"; }
is_excluded() { prints "$1" kubectl get nodes -l $excluded -o 'jsonpath={.items[*].metadata.name}'; }

# kube-proxy makes its rules while the VIP is away, as it does on every node but the holder.
vip_returns() {
  on cp1 systemctl stop saltern-proxy
  on cp1 nft flush set ip kube-proxy nodeport-ips
  on cp1 systemctl start saltern-proxy
  eventually 10 node_port_answers $vip
}

# The endpoint goes, and comes back while kube-proxy is stopped.
endpoint_returns() {
  kubectl label pod web app-
  eventually 10 exits 7 on w1 curl -sm2 "http://$(service_addresses web)/"
  on w1 systemctl stop kube-proxy
  kubectl label pod web app=web
  eventually 10 says "$(pod_addresses web)" kubectl get endpointslices
  on w1 systemctl start kube-proxy
  eventually 10 node_port_answers "$(lab address w1)"
}

if [[ -z ${KUBEADM:-} ]]; then
  must "kubeadm is fetched" micromamba create --yes --override-channels --channel conda-forge \
    --prefix "$scratch/conda" kubernetes-node
fi
cat >"$scratch/extra.yaml" <<EOF
api:
  vip: $vip
nodes:
  cp1: {roles: [master, control-plane, etcd]}
EOF
up --workers 0 --config-extra "$scratch/extra.yaml"
lab add w1
on w1 mkdir -p $manifests
static_pod nginx-proxy
must "a host with an earlier cluster's static pod joins" on w1 saltern join "$(saltern token create)"
check "it is kept aside" on w1 test -e $manifests.before-saltern/nginx-proxy.yaml -a ! -e $manifests/nginx-proxy.yaml
static_pod own
check "a static pod runs" eventually 30 says Running kubectl get pod own-w1
check "and a highstate leaves it" changes_nothing

must "a pod starts" serve web w1
check "CoreDNS's pods answer on port 53, with pod records" eventually 20 dns_pod_resolves
check "anyone can find the API by cluster-info" cluster_info_leads_to_the_api
check "etcd has metrics on 2381" says etcd_server_has_leader on cp1 curl -sf 127.0.0.1:2381/metrics
check "the control plane is kept out of load balancers" is_excluded cp1
lab copy cp1 "${KUBEADM:-$scratch/conda/bin/kubeadm}" /root/kubeadm
on cp1 chmod +x /root/kubeadm
check "kubeadm reads every certificate" kubeadm_reads_the_pki

kubectl patch service web --patch '{"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]}}' >/dev/null
check "a NodePort answers on the VIP" eventually 10 node_port_answers $vip
check "also when the VIP has only just arrived" vip_returns
check "a restarted kube-proxy serves an endpoint that has come back" endpoint_returns
for node in cp1 w1; do lab nic $node; done
check "it does not answer on an address that the config does not name" exits 7 lab outside curl -sm2 198.51.100.21:30080
configure networks workloadPlane 198.51.100.0/24
configure nodeDefaults labels "{$excluded: null}"
must "pod traffic moves to a second network" apply
check "the NodePort answers there" eventually 10 node_port_answers 198.51.100.21
check "and on the first" node_port_answers "$(lab address w1)"
check "a null puts the control plane back in load balancers" is_excluded ''

must "the CA is replaced" saltern certs rotate ca
check "cluster-info has the new one" cluster_info_leads_to_the_api
check "kubeadm still reads every certificate" kubeadm_reads_the_pki

on w1 rm $manifests/own.yaml
must "the worker is reset" on w1 saltern reset --yes
check "it has its earlier manifests back" on w1 test -e $manifests/nginx-proxy.yaml
