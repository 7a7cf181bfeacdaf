ordering: requisites

Anyone may read the cluster's address and CA:
  kubernetes.applied:
    - source: salt://saltern/objects/cluster-info.yaml
    - template: jinja
