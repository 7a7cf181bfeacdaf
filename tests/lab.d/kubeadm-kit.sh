# shellcheck shell=bash disable=SC2154 # tests/lab sets the shared variables.
# Packages and images for kubeadm, laid out as upstream's are, from the very binaries of the lab's bundle.

# Sets `kit`: a folder with the packages, the bundle's manifest, and the image archives cp.tar and w.tar.
gather_kit() {
  kit=$cache/kubeadm-$(cat "${BASH_SOURCE[0]}" - <<<"$bundle $image" | fingerprint)
  {
    flock 9
    [[ ! -d $kit ]] || return 0
    command -v micromamba >/dev/null || fail "kubeadm comes through micromamba: install that"
    need zstd:zstd
    say "preparing kubeadm and its images, once"
    rm -rf "$kit.draft"
    mkdir -p "$kit.draft"
    (cd "$kit.draft" && gather_programs && build_packages && build_images && rm -r bin)
    mv "$kit.draft" "$kit"
  } 9>"$cache/lock"
}

version_of() { jq -r ".versions.$1" manifest.json; }

gather_programs() {
  local name digest
  tar -xf "$bundle" manifest.json
  mkdir bin
  jq -r '.binaries | to_entries[] | "\(.key) \(.value.packed)"' manifest.json | while read -r name digest; do
    tar -xOf "$bundle" "blobs/$digest" | zstd -qd >"bin/$name"
  done
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$PWD/conda" \
    kubernetes-{server,node}"==$(version_of kubernetes)" "coredns==$(version_of coredns)" >&2
  cp conda/bin/{kubeadm,coredns} bin/
  cp "$image/usr/bin/busybox" bin/
  chmod +x bin/*
  rm -r conda
}

# Usage: package NAME FOLDER PROGRAM... With whatever is in root/ already.
package() {
  mkdir -p root/DEBIAN "root$2"
  (cd bin && cp "${@:3}" "../root$2/")
  printf 'Package: %s\nVersion: 1\nArchitecture: %s\nMaintainer: saltern\nDescription: for the lab\n' \
    "$1" "$(jq -r .arch manifest.json)" >root/DEBIAN/control
  dpkg-deb --build -Znone --root-owner-group root "$1.deb" >/dev/null
  rm -r root
}

# Usage: unit_file NAME <TEXT
unit_file() { install -D -m 644 /dev/stdin "root/usr/lib/systemd/system/$1"; }

build_packages() {
  unit_file containerd.service <<'END'
[Service]
Type=notify
ExecStart=/usr/bin/containerd
Delegate=yes
KillMode=process
Restart=always
TasksMax=infinity
[Install]
WantedBy=multi-user.target
END
  package containerd.io /usr/bin containerd containerd-shim-runc-v2 ctr runc
  unit_file kubelet.service <<'END'
[Unit]
StartLimitIntervalSec=0
[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
END
  package kubelet /usr/bin kubelet
  unit_file kubelet.service.d/10-kubeadm.conf <<'END'
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
END
  package kubeadm /usr/bin kubeadm
  package kubectl /usr/bin kubectl
  package kubernetes-cni /opt/cni/bin bridge host-local loopback
}

build_images() {
  local name version
  version=v$(version_of kubernetes)
  build_busybox_image busybox
  mv busybox/blobs .
  jq '.manifests[]' busybox/index.json >images
  {
    for name in 3.10 3.10.1; do image_of "pause:$name" '["busybox", "sleep", "inf"]' busybox; done
    image_of "coredns:v$(version_of coredns)" '["coredns"]' coredns
    image_of "kube-proxy:$version" '[]' kube-proxy /usr/sbin/nft
  } >>images
  archive_images w.tar
  for name in kube-{apiserver,controller-manager,scheduler}; do image_of "$name:$version" '[]' "$name"; done >>images
  image_of "etcd:$(version_of etcd)-0" '[]' etcd >>images
  archive_images cp.tar
  rm -r blobs busybox images index.json oci-layout
}

# Usage: image_of NAME:TAG ENTRYPOINT PROGRAM [PATH]. One uncompressed layer, which is the quickest to import,
# with a program from bin/, which needs only glibc, and perhaps one of the system image with its libraries.
image_of() {
  local layer config
  mkdir -p root/{etc,usr/local/bin}
  cp "bin/$3" root/usr/local/bin/
  # kube-proxy cannot read back its own rules unless nft has names for protocols.
  printf 'ip 0\nicmp 1\ntcp 6\nudp 17\nsctp 132\n' >root/etc/protocols
  # shellcheck disable=SC2016 # The image's shell expands these.
  chroot "$image" bash -c '{ echo "$@"; ldd /usr/bin/true "$@"; ls /lib/*/lib{resolv,pthread,dl}.so.?; } |
    grep -o "/[^ :]*" | sort -u | cut -c2- | tar -C / -c --dereference --hard-dereference -T -' - "${@:4}" |
    tar -C root -x
  layer=$(tar -C root -c . | store_blob layer.v1.tar)
  rm -r root
  config=$(jq --arg architecture "$(jq -r .arch manifest.json)" --argjson entry "$2" '{$architecture, os: "linux",
    config: {Entrypoint: $entry, Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"]},
    rootfs: {type: "layers", diff_ids: [.digest]}}' <<<"$layer" | store_blob config.v1+json)
  jq --argjson config "$config" '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json",
    $config, layers: [.]}' <<<"$layer" | store_blob manifest.v1+json |
    jq --arg name "lab.invalid/$1" '.annotations["io.containerd.image.name"] = $name'
}

# Stores standard input as a blob, and prints its OCI descriptor.
store_blob() {
  local file sum
  file=$(mktemp blob.XXXXXX)
  sum=$(tee "$file" | sha256sum | cut -d' ' -f1)
  jq -n --arg type "application/vnd.oci.image.$1" --arg digest "sha256:$sum" --argjson size "$(stat -c %s "$file")" \
    '{mediaType: $type, $digest, $size}'
  mv "$file" "blobs/sha256/$sum"
}

# Packs all the images so far.
archive_images() {
  jq --slurp '{schemaVersion: 2, manifests: .}' images >index.json
  echo '{"imageLayoutVersion": "1.0.0"}' >oci-layout
  tar -cf "$1" oci-layout index.json blobs
}
