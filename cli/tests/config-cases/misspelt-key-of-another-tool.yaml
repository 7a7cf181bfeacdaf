# A file that says it is ours gets its own problems.
# exit: 2
# shows: machine: there is no such key
# hides: Talos
apiVersion: saltern/v1
machine: {type: worker}
