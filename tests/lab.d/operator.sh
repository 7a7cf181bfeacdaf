# shellcheck shell=bash disable=SC2154 # tests/lab sets the shared variables.
# An operator's own machine, and the way from there into the nodes by SSH. The user exists only in a mount
# namespace of each command's own, with /mnt for a home.

operator_home=$lab/operator
operator_id=61990

has_sshd() { [[ -f $operator_home/.ssh/id_ed25519 ]]; }

make_operator_home() {
  [[ ! -d $operator_home/bin ]] || return 0
  install -D "$lab/saltern" "$operator_home/bin/saltern"
  install -m 644 "$lab/bundle" "$operator_home/bin/saltern-bundle.tar"
  install -D -m 644 "$lab/cluster.yaml" "$operator_home/cluster/cluster.yaml"
  { echo "operator:x:$operator_id:$operator_id::/mnt:/bin/sh" && grep -v ^operator: /etc/passwd; } >"$lab/passwd"
  chown -R $operator_id:$operator_id "$operator_home"
}

make_operator_key() {
  need ssh-keygen:openssh-client
  install -d -m 700 "$operator_home/.ssh"
  ssh-keygen -q -t ed25519 -N '' -C operator -f "$operator_home/.ssh/id_ed25519"
  touch "$operator_home/.ssh/known_hosts"
  make_operator_home
}

# Prints the entries of cluster.yaml's `nodes`.
ssh_nodes() {
  local node roles
  for node in $(lab_nodes); do
    roles=worker
    [[ $node != cp* ]] || roles='master, control-plane, etcd, worker'
    echo "  $node: {ssh: \"admin@$(lab_address "$node")\", roles: [$roles]}"
  done
}

# In the root of a new disk: the user admin with passwordless sudo, and a host key that the operator knows.
admit_operator() {
  local address known=$operator_home/.ssh/known_hosts
  address=$(lab_address "$1")
  install -d etc/{ssh/sshd_config.d,sudoers.d}
  cp -a "$lab"/image/etc/{passwd,shadow,group} etc/
  echo admin:x:1000:1000::/home/admin:/bin/sh >>etc/passwd
  echo 'admin:*:20000:0:99999:7:::' >>etc/shadow
  echo admin:x:1000: >>etc/group
  install -m 440 <(echo 'admin ALL=(ALL) NOPASSWD: ALL') etc/sudoers.d/admin
  install -D -m 644 "$operator_home/.ssh/id_ed25519.pub" home/admin/.ssh/authorized_keys
  chown -R 1000:1000 home/admin
  ssh-keygen -q -t ed25519 -N '' -C '' -f etc/ssh/ssh_host_ed25519_key
  echo HostKey /etc/ssh/ssh_host_ed25519_key >etc/ssh/sshd_config.d/lab.conf
  {
    flock 9
    sed -i "/^$address /d" "$known"
    echo "$address $(<etc/ssh/ssh_host_ed25519_key.pub)" >>"$known"
  } 9>"$lab/lock"
}

# Replaces this shell with a command of the operator's.
# shellcheck disable=SC2016 # The inner shell expands these.
as_operator() {
  (($#)) || misuse "outside --operator takes a command"
  make_operator_home
  exec nsenter --net="/run/netns/$switch" unshare --mount --propagation private sh -ec '
    mount --bind "$0/passwd" /etc/passwd
    mount --bind "$0/operator" /mnt
    exec "$@"' "$lab" setpriv --reuid $operator_id --regid $operator_id --clear-groups \
    env -i -C /mnt HOME=/mnt USER=operator LANG=C.UTF-8 TERM="${TERM:-dumb}" PATH=/mnt/bin:/usr/local/bin:/usr/bin:/bin "$@"
}
