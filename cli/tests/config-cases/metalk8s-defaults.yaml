# NodePorts stay on the workload plane, and an empty oidc turns nothing on.
# exit: 0
# shows: nodePortAddresses: - 198.51.100.0/24
# hides: oidc-
apiVersion: metalk8s.scality.com/v1alpha3
kind: BootstrapConfiguration
networks:
  controlPlane: {cidr: 192.0.2.0/24}
  workloadPlane: {cidr: [198.51.100.0/24]}
kubernetes: {apiServer: {oidc: {}}}
