# YAML's own errors have a line too.
# exit: 2
# shows: cluster.yaml:6
# shows: spaces
networks:
	pods: 10.244.0.0/16
