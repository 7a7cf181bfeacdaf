# The kubelet would silently ignore this key.
# exit: 2
# shows: no-break space
kubernetes:
  kubelet:
    config:
       maxPods: 50
