# Addresses are unique, inside the plane, and never the VIP.
# exit: 2
# shows: a and b both have 192.0.2.11
# shows: 192.0.2.10 is also api.vip
# shows: "198.51.100.1" is outside
# shows: first or last
networks: {controlPlane: 192.0.2.0/24}
api: {vip: 192.0.2.10}
nodes:
  a: {addresses: 192.0.2.11}
  b: {addresses: 192.0.2.11/24}
  c: {addresses: 192.0.2.10}
  d: {addresses: 198.51.100.1}
  e: {addresses: 192.0.2.255}
