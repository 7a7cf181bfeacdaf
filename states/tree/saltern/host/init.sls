{%- from 'saltern/states.jinja' import s, directory, text with context %}
ordering: requisites

include:
  - saltern.host.kernel

{#- One directory, or several in mid-upgrade. #}
{%- set releases = [] %}
{%- for name, binary in s.bundle.binaries.items() if name.startswith('kube') %}
  {%- do releases.append(binary.directory) %}
{%- endfor %}
{%- for path in ['/etc/saltern', '/etc/kubernetes', '/etc/kubernetes/pki', '/opt/saltern'] + releases | unique | list %}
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
