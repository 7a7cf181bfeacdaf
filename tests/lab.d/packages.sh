# shellcheck shell=bash disable=SC2154 # tests/lab sets the shared variables.
# An apt repository on each node's own disk, since the nodes have no route to Debian's.

# Usage: lab_offer PACKAGE... It replaces what was offered before, and installs nothing.
lab_offer() {
  local repository node
  repository=$cache/packages-$({ readlink -f "$lab/image" && echo "$*"; } | fingerprint)
  {
    flock 9
    [[ -d $repository ]] || build_repository "$repository" "$lab/image" "$@"
  } 9>"$cache/lock"
  for node in $(lab_nodes); do
    is_running "$node" || continue
    tar -C "$repository" -c . | on "$node" sh -ec 'rm -rf /srv/apt && mkdir -p /srv/apt && tar -C /srv/apt -x
      echo "deb [trusted=yes] file:/srv/apt ./" >/etc/apt/sources.list && apt-get --quiet=2 update'
  done
}

# Usage: build_repository FOLDER IMAGE PACKAGE... With all that the packages need and the image lacks.
build_repository() {
  local draft=$1.draft apt deb
  say "downloading packages, once"
  rm -rf "$draft"
  mkdir -p "$draft"/{apt/lists/partial,debs/partial}
  echo "deb [signed-by=$(readlink -f "$2")/usr/share/keyrings/debian-archive-keyring.gpg]" \
    "${LAB_DEBIAN_MIRROR:-http://deb.debian.org/debian} trixie main" >"$draft/apt/sources.list"
  apt=(apt-get --quiet=2 --yes -o APT::Sandbox::User=root -o Debug::NoLocking=true
    -o Dir::Etc::SourceList="$draft/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o Dir::State="$draft/apt" -o Dir::State::status="$2/var/lib/dpkg/status"
    -o Dir::Cache="$draft/apt" -o Dir::Cache::archives="$draft/debs")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "${@:3}"
  for deb in "$draft"/debs/*.deb; do
    # apt would read the %3a of an epoch as a colon.
    [[ $deb != *%* ]] || mv "$deb" "${deb//%/}"
    deb=${deb//%/}
    dpkg-deb --field "$deb"
    printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "${deb##*/}" "$(stat -c %s "$deb")" "$(sha256sum <"$deb" | cut -d' ' -f1)"
  done >"$draft/debs/Packages"
  mv "$draft/debs" "$1"
  rm -rf "$draft"
}
