# The message says exactly what to add.
# exit: 2
# shows: services: [fd00:96::/108]
networks:
  pods: fd00:1::/56
