# Open ranges step round the hosts' network and fixed ranges.
# exit: 0
# shows: pods: - 2001:db8:0:200::/56
networks:
  prefix: 2001:db8::/48
  controlPlane: /64#100
  pods: /56
  services: /108#0
