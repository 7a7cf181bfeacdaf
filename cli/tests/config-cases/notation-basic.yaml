# The second /64 of a /56.
# exit: 0
# shows: 2001:db8:0:1::/64
networks:
  controlPlane: 2001:db8:1::/64
  pods: 2001:db8::/56
  services: fd00:96::/108
nodes:
  w1: {podCIDRs: [/64#1]}
