# A reset clears that folder.
# exit: 2
# shows: storage.local.directory
# shows: dataDirs
storage: {local: {directory: /var/lib/kubelet/pods/volumes}}
