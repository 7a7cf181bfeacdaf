# A tunnel does not care.
# exit: 0
# shows: fd00:233::/56
networks:
  controlPlane: 192.0.2.0/24
  pods: [10.233.0.0/16, fd00:233::/56]
  services: [10.96.0.0/12, fd00:96::/108]
  cni: VXLAN
