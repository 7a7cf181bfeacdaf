ordering: requisites

CoreDNS serves the cluster:
  kubernetes.applied:
    - source: salt://saltern/objects/coredns.yaml
    - template: jinja
