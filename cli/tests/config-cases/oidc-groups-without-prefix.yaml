# The provider could name any of Kubernetes' own groups.
# exit: 0
# shows: system:masters
kubernetes:
  apiServer:
    extraArgs: {oidc-issuer-url: "https://id.example", oidc-client-id: cluster, oidc-groups-claim: groups}
