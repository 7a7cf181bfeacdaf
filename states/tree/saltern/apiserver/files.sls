{%- from 'saltern/states.jinja' import s, directory with context %}
{%- set me = 'kube-apiserver' %}
ordering: requisites

{%- if s.audit.enabled %}

The API server has its audit policy:
  file.serialize:
    - name: /etc/kubernetes/audit-policy.yaml
    - serializer: yaml
    {%- if s.audit.policy %}
    - dataset: {{ s.audit.policy | json }}
    {%- else %}
    # Who did what to which object. No bodies, since those hold Secrets.
    - dataset:
        apiVersion: audit.k8s.io/v1
        kind: Policy
        omitStages: [RequestReceived]
        rules:
          - {level: None, nonResourceURLs: ['/healthz*', '/livez*', '/readyz*']}
          - {level: None, resources: [{group: coordination.k8s.io, resources: [leases]}]}
          - {level: Metadata}
    {%- endif %}
    - user: root
    - mode: '0644'
    - require:
      - file: /etc/kubernetes
    - watch_in:
      - {{ me }} runs
{%- endif %}

{%- if s.extra_files %}
{{ directory('/etc/kubernetes/extra') }}

The control plane shares a group:
  group.present:
    - name: kube-control-plane
    - system: True
    - require_in:
      - kube-controller-manager runs
      - kube-scheduler runs

{#- A component reads the files that its flags name, and those that these name in turn. #}
{%- set reads = {} %}
{%- for component in [me, 'kube-controller-manager', 'kube-scheduler'] %}
  {%- set found = [] %}
  {%- for name in s.extra_files if ('/etc/kubernetes/extra/' ~ name) in s.components[component].args | json %}
    {%- do found.append(name) %}
  {%- endfor %}
  {%- for next in range(s.extra_files | length) %}
    {%- for name in s.extra_files if next < found | length and name not in found and name in s.extra_files[found[next]] %}
      {%- do found.append(name) %}
    {%- endfor %}
  {%- endfor %}
  {%- do reads.update({component: found}) %}
{%- endfor %}

{%- for name, contents in s.extra_files.items() %}

{{ ('/etc/kubernetes/extra/' ~ name) | json }}:
  file.managed:
    - contents: {{ contents | json }}
    - contents_newline: False
    - user: root
    - group: kube-control-plane
    - mode: '0640'
    - require:
      - file: /etc/kubernetes/extra
      - The control plane shares a group
    {%- for component in reads if name in reads[component] %}
    {%- if loop.first %}
    - watch_in:
    {%- endif %}
      - {{ component }} runs
    {%- endfor %}
    - require_in:
      - {{ me }} runs
{%- endfor %}
{%- endif %}
