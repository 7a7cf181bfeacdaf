# shellcheck shell=bash disable=SC2154 # tests/lab sets the shared variables.
# What is built once and cached: the nodes' system image, and the bundle.

node_packages=systemd,systemd-sysv,dbus,kmod,procps,nftables,iproute2,iputils-ping,libseccomp2
node_packages+=,ca-certificates,curl,jq,openssl,busybox-static,knot,knot-dnsutils

fingerprint() { sha256sum | cut -c1-12; }

# Sets `image` and `bundle`. Each is named for what it is made from, so a stale one is never used.
gather_supplies() {
  need ip:iproute2 jq:jq curl:curl debootstrap:debootstrap \
    /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring
  find_binary
  # The newest that the packages have. Without micromamba, the bundle is from upstream.
  [[ ${bundle_options[*]} == *--kubernetes* ]] || bundle_options=(--kubernetes 1.34.3 "${bundle_options[@]}")
  if [[ ${bundle_options[*]} != *--debian-suite* ]] && command -v micromamba >/dev/null; then
    bundle_options+=(--debian-suite experimental)
  fi
  image=$cache/image-$(fingerprint <<<"$node_packages")
  bundle=$cache/bundle-$({
    cat "$checkout"/packaging/bundle/src/{,source/}*.rs
    declare -f build_busybox_image
    echo "${bundle_options[*]}"
  } | fingerprint).tar
  mkdir -p "$cache"
  {
    flock 9
    [[ -d $image ]] || build_image "$image" "$node_packages"
    [[ -f $bundle ]] || build_bundle
  } 9>"$cache/lock"
}

# Usage: build_image FOLDER PACKAGES
build_image() {
  say "building a system image, which takes a minute or two, once"
  rm -rf --one-file-system "$1.draft"
  # In a mount namespace, so that an interrupted run leaves nothing mounted.
  unshare --mount debootstrap --variant=minbase --include="$2" trixie "$1.draft" \
    ${LAB_DEBIAN_MIRROR:+"$LAB_DEBIAN_MIRROR"} >"$cache/debootstrap.log" 2>&1 ||
    fail "debootstrap failed, as $cache/debootstrap.log tells: $(tail -n 3 "$cache/debootstrap.log")"
  rm -f "$1.draft"/var/cache/apt/{archives/*.deb,*.bin} "$1.draft"/var/lib/apt/lists/*_* \
    "$1.draft"/etc/systemd/system/multi-user.target.wants/knot.service "$1.draft"/var/lib/dbus/machine-id
  mv "$1.draft" "$1"
}

build_bundle() {
  say "building the bundle"
  build_busybox_image "$cache/busybox"
  "$SALTERN_BIN" bundle build "${bundle_options[@]}" --image "$cache/busybox/image.tar" -o "$bundle" >&2
  rm -rf "$cache/busybox"
}

# Makes lab.invalid/busybox:1, as the OCI archive image.tar in the folder $1.
build_busybox_image() (
  rm -rf "$1"
  mkdir -p "$1"/{root/{bin,etc,tmp},blobs/sha256}
  cd "$1" || exit
  cp "$image/usr/bin/busybox" root/bin/
  for applet in $(root/bin/busybox --list); do [[ $applet == busybox ]] || ln -s busybox "root/bin/$applet"; done
  echo root:x:0:0::/:/bin/sh >root/etc/passwd
  chmod 1777 root/tmp

  pack() { tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner "$@"; }
  # Stores standard input as a blob, and prints its descriptor.
  store() {
    cat >blob
    sum=$(sha256sum blob | cut -d' ' -f1)
    jq -n --arg type "application/vnd.oci.image.$1" --arg digest "sha256:$sum" --argjson size "$(stat -c %s blob)" \
      '{mediaType: $type, $digest, $size}'
    mv blob "blobs/sha256/$sum"
  }
  layer=$(pack -C root bin etc tmp | store layer.v1.tar)
  config=$(jq --arg architecture "$(dpkg --print-architecture)" '{$architecture, os: "linux",
    config: {Env: ["PATH=/bin"], Cmd: ["sh"]}, rootfs: {type: "layers", diff_ids: [.digest]}}' <<<"$layer" |
    store config.v1+json)
  jq --argjson config "$config" '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json",
    $config, layers: [.]}' <<<"$layer" | store manifest.v1+json |
    jq '{schemaVersion: 2, manifests: [.annotations["io.containerd.image.name"] = "lab.invalid/busybox:1"]}' >index.json
  echo '{"imageLayoutVersion": "1.0.0"}' >oci-layout
  pack --file image.tar blobs index.json oci-layout
)

lab_bundle() {
  bundle_options=("$@")
  gather_supplies
  echo "$bundle"
}
