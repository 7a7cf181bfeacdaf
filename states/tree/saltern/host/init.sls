{%- from 'saltern/states.jinja' import s, directory, text with context %}
ordering: requisites

include:
  - saltern.host.kernel

{%- for path in ['/etc/saltern', '/etc/kubernetes', '/etc/kubernetes/pki', '/opt/saltern', s.bundle.binaries.kubelet.directory] %}
{{ directory(path) }}
{%- endfor %}

{{ text('/etc/kubernetes/pki/ca.crt', s.public.kubernetes_ca, 'kubelet') }}

Swap is off:
  swap.off:
    - require_in:
      - kubelet runs

{%- for address in s.node.addresses %}

The address {{ address | replace(':', '.') }} is usable:
  network.address:
    - name: {{ address | json }}
    - require_in:
      - kubelet runs
      {%- if 'etcd' in s.roles %}
      - etcd runs
      {%- endif %}
{%- endfor %}
