# saltern cannot enforce it there, and must not seem to.
# exit: 2
# shows: networks.policy
networks: {cni: none, policy: true}
