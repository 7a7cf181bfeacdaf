# shellcheck shell=bash disable=SC2154,SC2034 # tests/lab and its parts share their variables.
# From nothing to a cluster, by the same commands that an operator runs.

lab_up() {
  local control_planes=1 workers=2 family=ipv4 cni='' extra=/dev/null bare=false ssh=false kubeadm=false nodes=() node n
  read_up_options "$@"
  [[ ! -d $lab ]] || fail "a lab named $lab_name exists: run tests/lab down, or set LAB_NAME"
  if $ssh; then node_packages+=,openssh-server,sudo; fi
  gather_supplies
  if $kubeadm; then gather_kit; fi
  load_modules

  mkdir -p "$lab"
  echo "$family" >"$lab/family"
  ln -s "$image" "$lab/image"
  ln -s "$bundle" "$lab/bundle"
  install "$SALTERN_BIN" "$lab/saltern"
  create_switch

  for ((n = 1; n <= control_planes; n++)); do nodes+=("cp$n"); done
  for ((n = 1; n <= workers; n++)); do nodes+=("w$n"); done
  for node in "${nodes[@]}"; do register "$node"; done
  extra=$(<"$extra")
  $kubeadm || cluster_config "$extra" >"$lab/cluster.yaml"
  if $ssh; then make_operator_key; fi
  for node in "${nodes[@]}"; do
    make_disk "$node"
    power_on "$node"
  done
  for node in "${nodes[@]}"; do await_boot "$node"; done
  say "booted ${nodes[*]}"
  if $ssh; then say "try: tests/lab outside --operator saltern up cluster"; fi
  if $kubeadm; then for node in "${nodes[@]}"; do install_kubeadm "$node" "$extra"; done; fi
  if $bare; then return; fi

  if $kubeadm; then
    for node in "${nodes[@]}"; do lab_kubeadm "$node"; done
  else
    on cp1 bootstrap.sh --config /root/cluster.yaml || fail "bootstrap failed: look with tests/lab on cp1 bash"
    join_all "${nodes[@]:1}"
  fi
  say "the cluster is up: try tests/lab kubectl get nodes, and end with tests/lab down"
}

read_up_options() {
  bundle_options=()
  while (($#)); do
    case $1 in
      --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
      --bare) bare=true && shift && continue ;;
      --kubeadm) kubeadm=true && shift && continue ;;
      --ssh) bare=true ssh=true && shift && continue ;;
      --control-planes) control_planes=${2:-} ;;
      --workers) workers=${2:-} ;;
      --family) family=${2:-} ;;
      --cni) cni=${2:-} ;;
      --config-extra) extra=${2:-} ;;
      --kubernetes | --debian-suite) bundle_options+=("$1" "${2:-}") ;;
      *) misuse "up has no option $1" ;;
    esac
    shift 2 || misuse "$1 takes a value"
  done
  [[ $control_planes =~ ^[1-9]$ ]] || misuse "--control-planes takes a number from 1 to 9"
  [[ $workers =~ ^[1-7]?[0-9]$ ]] || misuse "--workers takes a number from 0 to 79"
  [[ $family =~ ^(ipv4|ipv6|dual|dual6)$ ]] || misuse "--family takes ipv4, ipv6, dual or dual6"
  [[ $cni =~ ^(routed|vxlan|none)?$ ]] || misuse "--cni takes routed, vxlan or none"
  [[ $kubeadm == false || $family$cni$ssh == ipv4false ]] || misuse "--kubeadm goes with none of --family, --cni and --ssh"
  [[ -r $extra && ! -d $extra ]] || misuse "cannot read '$extra'"
}

# Usage: by_family IPV4-VALUE IPV6-VALUE. Prints a YAML list of those that the lab has, in its order.
by_family() {
  local family values=([4]="$1" [6]="$2") list=''
  for family in $(families); do list+="${list:+, }\"${values[family]}\""; done
  echo "[$list]"
}

# Prints a section, unless the extra config has one of that name.
section() {
  if ! grep -q "^$1:" <<<"$extra_config"; then echo "$1:" && cat; fi
}

cluster_config() {
  local extra_config=$1
  printf 'apiVersion: saltern/v1\nkind: Cluster\n'
  section kubernetes <<EOF
  proxy:
    config: {conntrack: {maxPerCore: 0}}   # the table's size is the host's business
  kubelet:
    config:                                # and so is a full disk
      imageGCHighThresholdPercent: 100
      evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
EOF
  section nodeDefaults <<EOF
  containerd:
    config:                                # for hosts that withhold CAP_SYS_RESOURCE
      plugins: {io.containerd.grpc.v1.cri: {restrict_oom_score_adj: true}}
EOF
  section networks <<EOF
  controlPlane: $(by_family "$(address_at 0 4)/24" "${ipv6_prefixes[0]}/64")
  pods: $(by_family 10.233.0.0/16 fd00:233::/56)
  services: $(by_family 10.96.0.0/12 fd00:96::/108)
  cni: ${cni:-routed}
EOF
  if ((control_planes > 1)); then
    section api <<<"  vip: $(by_family "$(address_at "$vip_number" 4)" "$(address_at "$vip_number" 6)")"
  fi
  if $ssh; then section nodes <<<"$(ssh_nodes)"; fi
  [[ -z $extra_config ]] || echo "$extra_config"
}

join() {
  local roles=() token
  [[ $1 != cp* ]] || roles=(--roles "control-plane,etcd,worker")
  token=$(on cp1 saltern token create "${roles[@]}")
  on "$1" saltern join "$token"
}

join_all() {
  local node failed=()
  local -A joins
  for node; do
    (join "$node" 2>&1 | sed -u "s/^/$node | /") &
    joins[$node]=$!
  done
  for node; do wait "${joins[$node]}" || failed+=("$node"); done
  ((${#failed[@]} == 0)) || fail "${failed[*]} did not join: look with tests/lab on ${failed[0]} bash"
}

# On the first control-plane node that is running.
lab_kubectl() {
  local node init
  for node in $(lab_nodes); do
    if init=$(init_of "$node") && [[ -e /proc/$init/root/etc/kubernetes/admin.conf ]]; then
      lab_on "$node" kubectl "$@"
    fi
  done
  fail "no control-plane node is running"
}
