# Both are the same node.
# exit: 2
# shows: cluster.yaml:7
# shows: line 6
nodes:
  w1: {}
  W1: {}
