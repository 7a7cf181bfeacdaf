ordering: requisites

{%- if pillar.saltern.fleet.blocked %}

Removed machines cannot come back:
  kubernetes.applied:
    - source: salt://saltern/objects/removed.yaml
    - template: jinja
{%- endif %}
