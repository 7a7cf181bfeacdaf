# shellcheck shell=bash disable=SC2154,SC2034 # lib.sh sets the shared variables; the journeys use the lists.
# The kinds of damage that a highstate must mend, on cp1 and w1. They need w1's pillar in $scratch/pillar.

pki=/etc/kubernetes/pki units=/etc/systemd/system conflist=/etc/cni/net.d/10-saltern.conflist

binary() { jq -er --arg name "$1" '.saltern.bundle.binaries[$name].path' "$scratch/pillar"; }

# Usage: expect NODE TEXT. The preview must have a pending state there, with the text in its key or changes.
expect() { printf '%s\t%s\n' "$1" "$2" >>"$scratch/expected"; }

# Usage: damage NODE COMMAND... The preview is expected to name the command's last word.
damage() { on "$@" && expect "$1" "${*: -1}"; }

# Usage: append NODE PATH
append() { damage "$1" tee -a "$2" <<<'# edited by hand'; }

# Usage: inflict KIND...
inflict() {
  local kind
  for kind; do "$kind"; done
}

delete_config() { damage w1 rm /var/lib/kubelet/config.yaml; }
delete_unit() { damage w1 rm $units/kube-proxy.service; }
delete_certificate() { damage w1 rm $pki/kubelet.crt; }
delete_binary() { damage w1 rm "$(binary kube-proxy)"; }
delete_key() { damage cp1 rm $pki/controller-manager/sa.key; }
delete_kubeconfig() { damage cp1 rm /etc/kubernetes/scheduler.conf; }
deletions=(delete_{config,unit,certificate,binary,key,kubeconfig})

edit_config() { damage w1 sed -i 's/SystemdCgroup/NoPivotRoot/' /etc/containerd/config.toml; }
edit_unit() { append w1 $units/saltern-proxy.service; }
edit_binary() { append w1 "$(binary portmap)"; }
edit_kubeconfig() { damage w1 sed -i 's/:6444/:6445/' /etc/kubernetes/kube-proxy.conf; }
edit_certificate() { damage cp1 truncate --size 100 $pki/etcd/healthcheck-client.crt; }
edit_key() {
  on w1 openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out $pki/kubelet.key &&
    expect w1 $pki/kubelet.crt
}
edits=(edit_{config,unit,binary,kubeconfig,certificate,key})

chmod_config() { damage w1 chmod 666 $conflist; }
chmod_unit() { damage w1 chmod 666 $units/saltern-agent.service; }
chmod_binary() { damage w1 chmod 644 "$(binary portmap)"; }
chmod_certificate() { damage cp1 chmod 666 $pki/etcd/healthcheck-client.crt; }
chmod_key() { damage cp1 chmod 644 $pki/etcd/healthcheck-client.key; }
chown_kubeconfig() { damage cp1 chown nobody /etc/kubernetes/admin.conf; }
permissions=(chmod_{config,unit,binary,certificate,key} chown_kubeconfig)

# What goes from the kernel itself, the agent puts back before a preview could show it.
lose_sysctl() { on w1 sed -i /ip_forward/d /etc/sysctl.d/zz-saltern.conf && expect w1 net.ipv4.ip_forward; }
lose_table() { damage w1 rm /etc/saltern/firewall.nft; }
lose_rules() { on cp1 nft insert rule inet saltern postrouting return && expect cp1 /etc/saltern/firewall.nft; }
lose_image() {
  damage w1 ctr --namespace k8s.io images remove "$(jq -er .saltern.bundle.images.pause.reference "$scratch/pillar")"
}
losses=(lose_{sysctl,table,rules,image})

stop_unit() { damage w1 systemctl stop kube-proxy; }
disable_unit() { damage w1 systemctl disable containerd; }
mask_unit() { on cp1 rm $units/kube-scheduler.service && damage cp1 systemctl mask --now kube-scheduler; }
delete_coredns() { kubectl -n kube-system delete deployment coredns && expect '(cluster)' coredns; }
delete_label() { kubectl label node w1 node-role.kubernetes.io/worker- && expect w1 node-role.kubernetes.io/worker; }
units_and_objects=({stop,disable,mask}_unit delete_{coredns,label})

delete_node() { kubectl delete node w1 && expect w1 'The Node has its labels'; }
delete_pod_network() { damage w1 rm $conflist; }
stop_api() { damage cp1 systemctl stop kube-apiserver; }
delete_api_keys() { damage cp1 rm $pki/{apiserver.crt,apiserver.key,sa.key} /etc/kubernetes/encryption.yaml; }
delete_all_keys() { damage cp1 rm -r $pki; }
stop_api_and_etcd() { damage cp1 systemctl stop kube-apiserver etcd; }

# In this order, no kind takes away what a later one needs.
all_kinds=("${permissions[@]}" "${edits[@]}" "${losses[@]}" "${units_and_objects[@]}" delete_node "${deletions[@]}"
  delete_pod_network delete_api_keys delete_all_keys stop_api stop_api_and_etcd)
