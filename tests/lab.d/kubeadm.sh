# shellcheck shell=bash disable=SC2154 # tests/lab sets the shared variables.
# A cluster that the real kubeadm makes. Its pod network is a bridge on each node, with static routes.

kubeadm_token=tokens.onlyinthelab0001
kubeadm_certificate_key=$(printf '%064d' 1)

# Leaves a node with the packages, its settings, /root/kubeadm.yaml and the images on its disk.
# Usage: install_kubeadm NODE EXTRA-CLUSTER-CONFIGURATION
install_kubeadm() {
  local driver=cgroupfs is_systemd=false node index=0 own routes='' hosts=''
  # With cgroup v1, systemd can move a pod out of its cgroup, and containerd then takes it for dead.
  [[ ! -e /sys/fs/cgroup/cgroup.controllers ]] || driver=systemd is_systemd=true
  for node in "${nodes[@]}"; do
    if [[ $node == "$1" ]]; then own=$index; else
      routes+="ExecStart=ip route replace 10.233.$index.0/24 via $(lab_address "$node")"$'\n'
    fi
    [[ $node != cp* ]] || hosts+="$(lab_address "$node") api.lab"$'\n'
    index=$((index + 1))
  done
  (cd "$kit" && tar -c ./*.deb "${1%%[0-9]*}.tar") | on "$1" tar -C /var/tmp -x
  kubeadm_config "$1" "$2" $driver | on "$1" tee /root/kubeadm.yaml >/dev/null
  on "$1" bash -e <<END
dpkg --force-unsafe-io --install /var/tmp/*.deb >/dev/null
rm /var/tmp/*.deb
mkdir -p /etc/{containerd,cni/net.d} /lib/modules
printf '$hosts' >>/etc/hosts
echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.233.$own.0/24"}}]}' >/etc/cni/net.d/10-pods.conflist
echo '[Service]
Type=oneshot
ExecStart=sysctl -qw net.ipv4.ip_forward=1
ExecStart=-sysctl -qw net.bridge.bridge-nf-call-iptables=1
${routes}[Install]
WantedBy=multi-user.target' >/etc/systemd/system/pod-network.service
echo 'version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.invalid/pause:3.10.1"
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = $is_systemd }' >/etc/containerd/config.toml
systemctl enable --quiet containerd kubelet pod-network
systemctl start pod-network
END
}

# Usage: kubeadm_config NODE EXTRA-CLUSTER-CONFIGURATION CGROUP-DRIVER
kubeadm_config() (
  cd "$kit" || exit
  endpoint=$(lab_address cp1):6443
  ((control_planes == 1)) || endpoint=api.lab:6443
  echo 'apiVersion: kubeadm.k8s.io/v1beta4'
  echo 'nodeRegistration: {imagePullPolicy: Never, taints: [], ignorePreflightErrors: [all]}'
  if [[ $1 != cp1 ]]; then
    echo 'kind: JoinConfiguration'
    echo "discovery: {bootstrapToken: {apiServerEndpoint: '$endpoint', token: $kubeadm_token, unsafeSkipCAVerification: true}}"
    [[ $1 != cp* ]] || echo "controlPlane: {certificateKey: '$kubeadm_certificate_key'}"
    exit
  fi
  cat <<END
kind: InitConfiguration
bootstrapTokens: [{token: $kubeadm_token}]
certificateKey: '$kubeadm_certificate_key'
---
# These two have what the lab's cluster.yaml tells saltern.
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
conntrack: {maxPerCore: 0}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: $3
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$(version_of kubernetes)
imageRepository: lab.invalid
networking: {podSubnet: 10.233.0.0/16}
etcd: {local: {imageTag: $(version_of etcd)-0}}
dns: {imageTag: v$(version_of coredns)}
END
  ((control_planes == 1)) || echo "controlPlaneEndpoint: $endpoint"
  echo "$2"
)

# Nodes must come in the order of `tests/lab nodes`, in which the pod network expects them to get their ranges.
lab_kubeadm() {
  local command=(join)
  must_run "$1"
  on "$1" test -e /root/kubeadm.yaml || fail "$1 has no kubeadm: bring the lab up with --kubeadm --bare"
  [[ $1 != cp1 ]] || command=(init)
  [[ $1 != cp1 || ! -d $lab/nodes/cp2 ]] || command+=(--upload-certs)
  on "$1" sh -ec 'systemctl start containerd; ctr --namespace k8s.io images import /var/tmp/*.tar; rm /var/tmp/*.tar'
  on "$1" timeout 300 kubeadm "${command[@]}" --config kubeadm.yaml
  # kubeadm's own Corefile has options that the bundle's CoreDNS is too old for.
  [[ $1 != cp1 ]] || on cp1 kubectl --namespace kube-system patch configmap coredns \
    --patch '{"data": {"Corefile": ".:53 {\n health\n ready\n kubernetes cluster.local\n}\n"}}'
}
