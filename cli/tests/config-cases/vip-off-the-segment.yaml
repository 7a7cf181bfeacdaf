# No node could carry it.
# exit: 2
# shows: api.vip
# shows: 192.0.2.0/24
networks: {controlPlane: 192.0.2.0/24}
api: {vip: 198.51.100.10}
