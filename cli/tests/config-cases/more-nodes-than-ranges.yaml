# Capacity is judged before any node joins.
# exit: 2
# shows: no free /24 left for c
networks: {pods: 10.233.0.0/23}
nodes: {a: {}, b: {}, c: {}}
