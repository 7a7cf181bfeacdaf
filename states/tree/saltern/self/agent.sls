{%- from 'saltern/states.jinja' import s, unit, running with context %}
ordering: requisites

# A changed unit takes effect at the next start: the agent cannot restart the process that runs this.
{{ unit('saltern-agent', 'self/saltern-agent.service', restart=false) }}

{{ running('saltern-agent') }}

The agent knows when to look for drift:
  file.serialize:
    - name: /etc/saltern/drift.json
    - serializer: json
    - dataset: {{ s.drift | json }}
    - user: root
    - mode: '0644'
    - require:
      - file: /etc/saltern
