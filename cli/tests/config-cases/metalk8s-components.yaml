# Settings with a counterpart carry over.
# exit: 0
# shows: feature-gates: Example=true
# shows: oidc-client-id: cluster
# shows: maxPods: 150
# shows: coreDNS
# shows: portmap
# shows: networks.controlPlane.ingress
apiVersion: metalk8s.scality.com/v1alpha3
kind: BootstrapConfiguration
networks:
  controlPlane: {cidr: 192.0.2.0/24, ingress: {ip: 192.0.2.80}}
  portmap: {cidr: 192.0.2.0/24}
kubernetes:
  apiServer: {featureGates: {Example: true}, oidc: {issuerURL: "https://id.example", clientID: cluster}}
  kubelet: {config: {maxPods: 150}}
  coreDNS: {replicas: 2}
