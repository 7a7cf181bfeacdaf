# Kubelets stay confined to their own node.
# exit: 2
# shows: depends on NodeRestriction
kubernetes:
  apiServer: {extraArgs: {disable-admission-plugins: NodeRestriction}}
