{%- from 'saltern/states.jinja' import s, account, certificate, running, unit with context %}
{%- set holds_vip = 'vip' in s.certificates %}
ordering: requisites

{{ account('saltern-proxy') }}

The proxy knows the API servers:
  network.backends:
    - name: /etc/saltern/api-servers
    - require:
      - file: /etc/saltern

{%- if holds_vip %}
{{ certificate('vip', '/etc/kubernetes/pki/vip', 'saltern-proxy', 'saltern-proxy', reread=true) }}
{%- endif %}

saltern-proxy is configured:
  file.serialize:
    - name: /etc/saltern/proxy.json
    - serializer: json
    - dataset:
        backends: /etc/saltern/api-servers
        ca: /etc/kubernetes/pki/ca.crt
        {%- if holds_vip %}
        vip:
          addresses: {{ s.api.vips | json }}
          node: {{ s.name | json }}
          certificate: /etc/kubernetes/pki/vip.crt
          key: /etc/kubernetes/pki/vip.key
          {%- set proxy = s.components['kube-proxy'] %}
          node_ports: {{ (proxy.enabled and 'nodePortAddresses' not in proxy.config.set
            and ['nodePortAddresses'] not in proxy.config.unset) | json }}
        {%- endif %}
    - user: root
    - mode: '0644'
    - require:
      - file: /etc/saltern

{{ unit('saltern-proxy', 'network/saltern-proxy.service') }}

{{ running('saltern-proxy') }}
    - require:
      - The user saltern-proxy exists
      - The proxy knows the API servers
      - file: /etc/kubernetes/pki/ca.crt
    - watch:
      - saltern-proxy is configured
