# YAML would drop the number without a word.
# exit: 2
# shows: remove the space
nodes:
  w1:
    podCIDRs: /24 #3
