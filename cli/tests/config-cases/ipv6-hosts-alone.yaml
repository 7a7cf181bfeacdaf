# The default ranges are IPv4, which these hosts cannot serve.
# exit: 2
# shows: pods: fd00:233::/56
# shows: services: fd00:96::/108
networks:
  controlPlane: 2001:db8:1::/64
