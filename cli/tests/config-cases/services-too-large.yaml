# Both families have an upper limit.
# exit: 2
# shows: /12 to /28
# shows: /108 to /124
networks:
  pods: [10.233.0.0/16, fd00:233::/56]
  services: [10.0.0.0/11, fd00:96::/64]
