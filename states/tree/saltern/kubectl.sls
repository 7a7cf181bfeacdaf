{%- from 'saltern/states.jinja' import command, kubeconfig with context %}
ordering: requisites

{{ command('kubectl') }}
{{ kubeconfig('admin', 'root') }}
