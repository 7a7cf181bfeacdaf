{%- from 'saltern/states.jinja' import account, binary, kubeconfig, listening, running, unit with context %}
{%- set me = 'kube-scheduler' %}
ordering: requisites

{{ account(me) }}
{{ binary(me, me) }}
{{ kubeconfig('scheduler', me, me) }}
{{ unit(me, 'scheduler/kube-scheduler.service') }}

{{ running(me, gated=true) }}
    # Started sooner, it would give up on the API and wait seconds to ask for its lease again.
    - follow:
      - kube-apiserver runs
    - require:
      - saltern-proxy runs
      - file: /etc/kubernetes/pki/client-ca.crt

{{ listening(me, 10259) }}
