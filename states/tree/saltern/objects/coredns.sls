ordering: requisites

{%- if pillar.saltern.cluster.has_dns %}

CoreDNS serves the cluster:
  kubernetes.applied:
    - source: salt://saltern/objects/coredns.yaml
    - template: jinja
{%- endif %}
