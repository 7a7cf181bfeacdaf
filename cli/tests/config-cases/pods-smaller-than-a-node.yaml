# The default mask counts too.
# exit: 2
# shows: nodeMask.ipv4
networks: {pods: 10.233.0.0/25}
