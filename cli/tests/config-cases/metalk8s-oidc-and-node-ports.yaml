# Names from an identity provider keep their prefix, and NodePorts their ranges.
# exit: 0
# shows: oidc-username-prefix: 'oidc:'
# shows: oidc-groups-prefix: 'oidc:'
# shows: nodePortAddresses: - 203.0.113.0/24
# shows: hostIP
# hides: system:masters
apiVersion: metalk8s.scality.com/v1alpha3
kind: BootstrapConfiguration
networks:
  controlPlane: {cidr: 192.0.2.0/24}
  workloadPlane: {cidr: 198.51.100.0/24}
  nodeport: {cidr: 203.0.113.0/24}
  portmap: {cidr: 203.0.113.0/24}
kubernetes:
  apiServer:
    oidc: {issuerURL: "https://id.example", clientID: cluster, usernameClaim: email, groupsClaim: groups}
