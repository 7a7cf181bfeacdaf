{%- from 'saltern/states.jinja' import s, kubeconfig, running, unit with context %}
{%- set controls = 'addons' in s.certificates %}
ordering: requisites

{%- if s.node.has_addons %}
{%- if controls %}
{{ kubeconfig('addons', 'root', 'saltern-addons') }}
{%- endif %}

saltern-addons is configured:
  file.serialize:
    - name: /etc/saltern/addons.json
    - serializer: json
    - dataset:
        node: {{ s.name | json }}
        kubeconfig: /etc/kubernetes/kubelet.conf
        {%- if controls %}
        controller_kubeconfig: /etc/kubernetes/addons.conf
        {%- endif %}
        enforces_policy: {{ s.networks.policy | json }}
        pod_ranges: {{ s.node.pod_cidrs | json }}
        workload_addresses: {{ s.node.workload_addresses | json }}
        load_balancers: {{ s.networks.load_balancers | json }}
        {%- if s.volumes.enabled %}
        volume_directory: {{ s.volumes.directory | json }}
        {%- endif %}
    - user: root
    - mode: '0644'
    - require:
      - file: /etc/saltern

{{ unit('saltern-addons', 'addons/saltern-addons.service') }}

{{ running('saltern-addons') }}
    - require:
      - saltern is installed
    - watch:
      - saltern-addons is configured
      - The kubelet kubeconfig is current
    # No pod starts before there is something to hold it back until its policies are known.
    - follow_in:
      - kubelet runs
{%- endif %}
