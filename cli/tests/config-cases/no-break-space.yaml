# Pasted from a web page: the message names what cannot be seen.
# exit: 2
# shows: cluster.yaml:5
# shows: no-break space
name: demo
nodes: {}
