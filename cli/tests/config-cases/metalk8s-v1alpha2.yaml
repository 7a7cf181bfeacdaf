# The older format, whose ranges have no cidr key.
# exit: 0
# shows: 198.51.100.0/24
# shows: vip: - 192.0.2.10
# shows: virtualRouterId
# shows: .corp.example
# hides: hush
apiVersion: metalk8s.scality.com/v1alpha2
kind: BootstrapConfiguration
networks:
  controlPlane: 192.0.2.0/24
  workloadPlane: 198.51.100.0/24
proxies: {no_proxy: [.corp.example]}
ca: {minion: First}
apiServer:
  host: 192.0.2.10
  keepalived: {enabled: true, virtualRouterId: 7, authPassword: hush}
archives: [product.iso]
