{%- from 'saltern/states.jinja' import account, binary, kubeconfig, listening, running, unit with context %}
{%- set me = 'kube-scheduler' %}
ordering: requisites

{{ account(me) }}
{{ binary(me, me) }}
{{ kubeconfig('scheduler', me, me) }}
{{ unit(me, 'scheduler/kube-scheduler.service') }}

{{ running(me, gated=true) }}
    - require:
      - saltern-proxy runs
      - file: /etc/kubernetes/pki/client-ca.crt

{{ listening(me, 10259) }}
