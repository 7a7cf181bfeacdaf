{%- from 'saltern/states.jinja' import s, binary, configuration, kubeconfig, running, unit with context %}
ordering: requisites

{%- if s.components['kube-proxy'].enabled %}
{{ binary('kube-proxy', 'kube-proxy') }}
{{ kubeconfig('kube-proxy', 'root', 'kube-proxy') }}

{%- load_yaml as defaults %}
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
clientConnection: {kubeconfig: /etc/kubernetes/kube-proxy.conf}
hostnameOverride: {{ s.name | json }}
bindAddress: {{ s.node.address | json }}
clusterCIDR: {{ s.networks.pods | join(',') | json }}
{%- endload %}
{{ configuration('kube-proxy', '/etc/kubernetes/kube-proxy.yaml', defaults) }}

{{ unit('kube-proxy', 'kube-proxy/kube-proxy.service') }}

{{ running('kube-proxy') }}
    - require:
      - saltern-proxy runs
{%- else %}

kube-proxy is off:
  service.dead:
    - name: kube-proxy
    - enable: False

# Rules that nothing keeps current would send Services' traffic to pods that are gone.
kube-proxy's rules go with it:
  cmd.run:
    - name: nft 'table ip kube-proxy; delete table ip kube-proxy; table ip6 kube-proxy; delete table ip6 kube-proxy'
    - onchanges:
      - kube-proxy is off
{%- endif %}
