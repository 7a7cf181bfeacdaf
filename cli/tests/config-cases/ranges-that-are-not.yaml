# Special addresses, octal look-alikes and a bare address.
# exit: 2
# shows: loopback
# shows: 010.96.0.0/12
# shows: 192.0.2.1
networks:
  pods: 127.0.0.0/16
  services: 010.96.0.0/12
  controlPlane: 192.0.2.1
