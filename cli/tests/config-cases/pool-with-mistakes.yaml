# Each is named.
# exit: 2
# shows: write both ends in full
# shows: write the lower address first
# shows: has host bits set
# shows: overlaps networks.pods
# shows: is IPv6, and no Service is
# shows: "192.0.2.10" is inside networks.loadBalancers
# shows: "192.0.2.11" is inside networks.loadBalancers
networks:
  loadBalancers: [192.0.2.200-220, 192.0.2.9-192.0.2.2, 192.0.2.200/24, 10.233.9.0/24, "2001:db8::/120", 192.0.2.8/29]
api: {vip: 192.0.2.10}
nodes:
  w1: {addresses: 192.0.2.11}
