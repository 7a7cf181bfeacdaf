{%- from 'saltern/states.jinja' import s, unit, running with context %}
ordering: requisites

# A changed unit takes effect at the next start: the agent cannot restart the process that runs this.
{{ unit('saltern-agent', 'self/saltern-agent.service', restart=false) }}

{{ running('saltern-agent') }}

The agent has its settings:
  file.serialize:
    - name: /etc/saltern/agent.json
    - serializer: json
    - dataset: {{ {'drift': s.drift, 'data_dirs': s.node.data_dirs} | json }}
    - user: root
    - mode: '0644'
    - require:
      - file: /etc/saltern
