{%- from 'saltern/states.jinja' import unit, running with context %}
ordering: requisites

# A changed unit takes effect at the next start: a restart would end the job that runs this.
{{ unit('saltern-master', 'self/saltern-master.service', restart=false) }}

{{ running('saltern-master') }}
