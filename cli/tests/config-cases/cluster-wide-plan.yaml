# It needs no node's name.
# run: render --cluster --config {}
# exit: 0
# shows: CoreDNS serves the cluster
# shows: clusterIP: 10.96.0.10
name: demo
