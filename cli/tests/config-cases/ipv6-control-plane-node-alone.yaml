# The API server advertises the primary service family.
# exit: 2
# shows: nodes.cp1.addresses
# shows: IPv4
nodes:
  cp1: {roles: control-plane, addresses: 2001:db8:1::11}
