{%- from 'saltern/states.jinja' import s, account, binary, certificate, running, text, unit with context %}
{%- set me = 'kube-apiserver' %}
{%- set pki = '/etc/kubernetes/pki' %}
ordering: requisites

include:
  - saltern.etcd.trust
  - saltern.apiserver.authorization
  - saltern.apiserver.files

{{ account(me) }}
{{ binary(me, me) }}

# It rereads these by itself.
{%- for profile in ['apiserver', 'apiserver-etcd-client', 'front-proxy-client'] %}
{{ certificate(profile, pki ~ '/' ~ profile, me, me, reread=true) }}
{%- endfor %}

# Open connections to kubelets keep the old one. The restart also renews the API server's
# certificate to itself, which it makes in memory when it starts.
{{ certificate('apiserver-kubelet-client', pki ~ '/apiserver-kubelet-client', me, me) }}

{{ text(pki ~ '/front-proxy-ca.crt', s.public.front_proxy_ca, me) }}
{{ text(pki ~ '/client-ca.crt', s.public.kubernetes_ca ~ s.public.trusted_signing_cas, me) }}
{{ text(pki ~ '/sa.pub', s.public.service_account_keys, me) }}
{{ text(pki ~ '/sa.key', s.private.service_account_key, me, user=me) }}

Secrets are encrypted in etcd:
  file.serialize:
    - name: /etc/kubernetes/encryption.yaml
    - serializer: yaml
    - dataset:
        apiVersion: apiserver.config.k8s.io/v1
        kind: EncryptionConfiguration
        resources: {{ s.private.encrypted_resources | json }}
    - user: {{ me }}
    - mode: '0600'
    - require:
      - file: /etc/kubernetes
      - The user {{ me }} exists
    - watch_in:
      - {{ me }} runs

{{ unit(me, 'apiserver/kube-apiserver.service') }}

{%- if s.api.etcd_servers %}
{{ running(me, gated=true) }}
    - watch:
      - file: {{ pki }}/ca.crt
      - file: {{ pki }}/etcd/ca.crt
    {%- if 'etcd' in s.roles %}
    - require:
      - etcd runs
    {%- endif %}
{%- else %}

# Not until its etcd member has a vote.
{{ me }} runs:
  service.dead:
    - name: {{ me }}
    - enable: False
{%- endif %}
