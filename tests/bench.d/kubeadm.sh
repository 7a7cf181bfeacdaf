# shellcheck shell=bash disable=SC2154 # tests/bench sets the shared variables.
# kubeadm, with the very binaries of the lab's bundle. Its nodes have those installed, and their
# images on disk, before its clock starts: it pays only for importing them.

# Sets `kit`: a folder of `root/`, to lay over a node, and the image archives of each role.
gather_kubeadm() {
  local bundle
  need zstd:zstd
  bundle=$(lab bundle)
  kit=$cache/kubeadm-$(cat "${BASH_SOURCE[0]}" "$parts"/kubeadm/* - <<<"$bundle" | sha256sum | cut -c1-12)
  [[ ! -d $kit ]] || return 0
  say "preparing kubeadm and its images, once"
  boot --bare --workers 0
  rm -rf "$kit.draft"
  mkdir -p "$kit.draft"
  (cd "$kit.draft" && build_kit "$bundle")
  mv "$kit.draft" "$kit"
}

build_kit() {
  local name digest version
  tar -xf "$1" manifest.json
  mkdir -p bin root/{usr/local/bin,opt/cni/bin,etc/{containerd,systemd/system},root}
  jq -r '.binaries | to_entries[] | "\(.key) \(.value.packed)"' manifest.json | while read -r name digest; do
    tar -xOf "$1" "blobs/$digest" | zstd -qd >"bin/$name"
  done
  version=$(jq -r .versions.kubernetes manifest.json)
  conda_environment "$PWD/conda" "kubernetes-server==$version" "kubernetes-node==$version" \
    "coredns==$(jq -r .versions.coredns manifest.json)"
  cp conda/bin/{kubeadm,coredns} bin/
  chmod +x bin/*

  cp bin/{kubeadm,kubelet,kubectl,containerd,containerd-shim-runc-v2,ctr,runc} root/usr/local/bin/
  cp bin/{bridge,host-local,loopback} root/opt/cni/bin/
  cp "$parts"/kubeadm/*.service root/etc/systemd/system/
  cp "$parts/kubeadm/config.toml" root/etc/containerd/
  sed "s/@KUBERNETES@/$version/; s/@ETCD@/$(jq -r .versions.etcd manifest.json)/
    s/@COREDNS@/$(jq -r .versions.coredns manifest.json)/" "$parts/kubeadm/kubeadm.yaml" >root/root/kubeadm.yaml

  tar -C bin -c etcd coredns kube-{apiserver,controller-manager,scheduler,proxy} | on cp1 tar -C /usr/local/bin -x
  # kube-proxy cannot read back its own rules unless nft has names for protocols.
  on cp1 tee /etc/protocols >/dev/null <<<$'ip 0\nicmp 1\ntcp 6\nudp 17\nsctp 132'
  mkdir -p blobs/sha256
  {
    image pause:3.10.1 '["busybox", "sleep", "inf"]' busybox
    image "coredns:v$(jq -r .versions.coredns manifest.json)" '["coredns"]' coredns
    image "kube-proxy:v$version" '[]' kube-proxy nft
  } >images
  archive w1.tar
  for name in kube-{apiserver,controller-manager,scheduler}; do image "$name:v$version" '[]' "$name"; done >>images
  image "etcd:$(jq -r .versions.etcd manifest.json)-0" '[]' etcd >>images
  archive cp1.tar
  rm -r bin conda blobs
}

# Stores standard input as a blob, and prints its OCI descriptor.
blob() {
  local file sum
  file=$(mktemp blob.XXXXXX)
  sum=$(tee "$file" | sha256sum | cut -d' ' -f1)
  jq -n --arg type "application/vnd.oci.image.$1" --arg digest "sha256:$sum" --argjson size "$(stat -c %s "$file")" \
    '{mediaType: $type, $digest, $size}'
  mv "$file" "blobs/sha256/$sum"
}

# Usage: image NAME:TAG ENTRYPOINT PROGRAM... One uncompressed layer, which is the quickest to import,
# of those programs of cp1 and their libraries. ldd cannot read conda-forge's, which need only glibc.
# shellcheck disable=SC2016 # The node's shell expands these.
image() {
  local layer config
  layer=$(on cp1 bash -c '{ type -P "$@"; ldd $(type -P true "$@"); ls /lib/*/lib{resolv,pthread,dl}.so.?; } 2>/dev/null |
    grep -o "/[^ :]*" | sort -u | cut -c2- | tar -C / -c --dereference --hard-dereference -T - etc/protocols' - "${@:3}" |
    blob layer.v1.tar)
  config=$(jq --arg architecture "$(jq -r .arch manifest.json)" --argjson entry "$2" '{$architecture, os: "linux",
    config: {Entrypoint: $entry, Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"]},
    rootfs: {type: "layers", diff_ids: [.digest]}}' <<<"$layer" | blob config.v1+json)
  jq --argjson config "$config" '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json",
    $config, layers: [.]}' <<<"$layer" | blob manifest.v1+json |
    jq --arg name "lab.invalid/$1" '.annotations["io.containerd.image.name"] = $name'
}

# Packs all the images so far.
archive() {
  jq --slurp '{schemaVersion: 2, manifests: .}' images >index.json
  echo '{"imageLayoutVersion": "1.0.0"}' >oci-layout
  tar -cf "$1" oci-layout index.json blobs
}

install_kubeadm() {
  tar -C "$kit/root" -c . | on "$1" tar -C / -x --no-overwrite-dir
  lab copy "$1" "$kit/$1.tar" /var/images.tar
}

# Usage: start_runtime NODE POD-RANGE
start_runtime() {
  quietly on "$1" bash -e <<END
mkdir -p /etc/cni/net.d /lib/modules
echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "$2"}}]}' >/etc/cni/net.d/10-pods.conflist
sysctl -qw net.ipv4.ip_forward=1
systemctl start containerd
ctr --namespace k8s.io images import /var/images.tar
END
}

kubeadm_init() {
  start_runtime cp1 10.233.0.0/24
  quietly on cp1 timeout 120 kubeadm init --config kubeadm.yaml --ignore-preflight-errors all
  # kubeadm's own Corefile has options that the bundle's CoreDNS is too old for.
  quietly on cp1 kubectl --namespace kube-system patch configmap coredns \
    --patch '{"data": {"Corefile": ".:53 {\n health\n ready\n kubernetes cluster.local\n}\n"}}'
}

kubeadm_join() {
  start_runtime w1 10.233.1.0/24
  quietly on w1 timeout 120 kubeadm join "$(lab address cp1):6443" --token tokens.onlyinthelab0001 \
    --discovery-token-unsafe-skip-ca-verification --ignore-preflight-errors all
}
