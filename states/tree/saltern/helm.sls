{%- from 'saltern/states.jinja' import s, command, directory with context %}
ordering: requisites

{%- if 'helm' in s.bundle.binaries %}
{{ directory(s.bundle.binaries.helm.directory) }}
{{ command('helm') }}
{%- endif %}
