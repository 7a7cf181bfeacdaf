ordering: requisites

saltern's own clients have their permissions:
  kubernetes.applied:
    - source: salt://saltern/objects/access.yaml
    - template: jinja
