{%- from 'saltern/states.jinja' import s, account, binary, directory, kubeconfig, listening, running, text, unit with context %}
{%- set me = 'kube-controller-manager' %}
{%- set own = '/etc/kubernetes/pki/controller-manager' %}
ordering: requisites

{{ account(me) }}
{{ binary(me, me) }}
{{ kubeconfig('controller-manager', me, me) }}

# The CSR API signs with an intermediate: the root's key stays on the master.
{{ directory(own) }}
{{ text(own ~ '/signing-ca.crt', s.public.signing_ca, me) }}
{{ text(own ~ '/signing-ca.key', s.private.signing_key, me, user=me) }}
{{ text(own ~ '/sa.key', s.private.service_account_key, me, user=me) }}

{{ unit(me, 'controller-manager/kube-controller-manager.service') }}

{{ running(me, gated=true) }}
    # Started sooner, it would give up on the API and wait seconds to ask for its lease again.
    - follow:
      - kube-apiserver runs
    - require:
      - saltern-proxy runs
      - file: /etc/kubernetes/pki/client-ca.crt
      - file: /etc/kubernetes/pki/front-proxy-ca.crt
    - watch:
      - file: /etc/kubernetes/pki/ca.crt

{{ listening(me, 10257) }}
