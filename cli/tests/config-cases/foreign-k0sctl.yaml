# Its kind is the same as ours.
# exit: 2
# shows: this is a k0sctl config
# hides: did you mean
# hides: no such key
apiVersion: k0sctl.k0sproject.io/v1beta1
kind: Cluster
metadata: {name: demo}
spec: {hosts: [{role: worker, ssh: {address: 192.0.2.21}}]}
