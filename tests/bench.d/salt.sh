# shellcheck shell=bash disable=SC2154 # tests/bench sets the shared variables.
# Salt as it comes from PyPI, with its default settings: a master and a minion on w1's loopback.

# The nodes have no Python, so the venv stands on one that can be copied to them.
gather_salt() {
  salt=$cache/salt-3008
  [[ ! -e $salt/whole ]] || return 0
  say "installing Salt, once"
  rm -rf "$salt"
  conda_environment "$salt/python" python=3.11
  quietly "$salt/python/bin/python" -m venv "$salt/venv"
  quietly "$salt/venv/bin/pip" install 'salt==3008.*'
  touch "$salt/whole"
}

start_salt() {
  local daemon
  tar -C / -c "${salt#/}" | on w1 tar -C / -x
  on w1 mkdir -p /etc/salt
  on w1 tee /etc/salt/master >/dev/null <<END
interface: 127.0.0.1
auto_accept: true
file_roots: {base: [/etc/salt/states]}
pillar_roots: {base: [/etc/salt/pillar]}
END
  on w1 tee /etc/salt/minion >/dev/null <<<'{id: w1, master: 127.0.0.1}'
  lay_trees w1 /etc/salt
  for daemon in salt-master salt-minion; do quietly on w1 systemd-run --unit $daemon "$salt/venv/bin/$daemon"; done
  # shellcheck disable=SC2016 # The node's shell expands it.
  quietly on w1 timeout 120 sh -c 'until "$0" --timeout 2 w1 test.ping | grep True; do sleep 1; done' "$salt/venv/bin/salt"
  say "the peer is $(on w1 "$salt/venv/bin/salt" --version)"
}
