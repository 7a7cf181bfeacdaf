# Turning one plugin on does not turn saltern's off.
# exit: 0
# shows: AlwaysPullImages,NodeRestriction
kubernetes:
  apiServer: {extraArgs: {enable-admission-plugins: AlwaysPullImages}}
