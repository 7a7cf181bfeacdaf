{%- from 'saltern/states.jinja' import s, binary, configuration, kubeconfig, running, text, unit with context %}
{%- set marker = '/etc/saltern/kube-proxy.rules' %}
ordering: requisites

{%- if s.components['kube-proxy'].enabled %}
{{ binary('kube-proxy', 'kube-proxy') }}
{{ kubeconfig('kube-proxy', 'root', 'kube-proxy') }}

{%- load_yaml as defaults %}
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
# The default holds a new endpoint back for up to a second. A sync writes only what has changed.
nftables: {minSyncPeriod: 200ms}
clientConnection: {kubeconfig: /etc/kubernetes/kube-proxy.conf}
hostnameOverride: {{ s.name | json }}
bindAddress: {{ s.node.address | json }}
{%- set changes = s.components['kube-proxy'].config %}
{#- The other modes serve NodePorts on every address. #}
{%- if changes.set.get('mode', 'nftables') == 'nftables' and ['mode'] not in changes.unset %}
nodePortAddresses: {{ s.node.node_port_addresses | json }}
{%- endif %}
clusterCIDR: {{ s.node.cluster_cidrs | join(',') | json }}
{%- endload %}
{{ configuration('kube-proxy', '/etc/kubernetes/kube-proxy.yaml', defaults) }}

{{ unit('kube-proxy', 'kube-proxy/kube-proxy.service') }}

{{ text(marker, "The nftables tables named kube-proxy are saltern's to delete.") }}

# Without this file nft lists protocols by number. kube-proxy then takes its own rules for stale ones,
# and drops every Service at its next full sync. The file is the host's, so it is only ever added.
The host has names for protocols:
  cmd.run:
    - name: cd /etc && printf '%s\n' 'ip 0' 'icmp 1' 'tcp 6' 'udp 17' 'ipv6-icmp 58' 'sctp 132' >protocols.new && chmod 0644 protocols.new && sync protocols.new && mv protocols.new protocols
    - creates: /etc/protocols
    - unless: getent protocols tcp
    - watch_in:
      - kube-proxy runs

kube-proxy starts without empty chains:
  file.managed:
    - name: /etc/saltern/drop-empty-chains.sh
    - source: salt://saltern/kube-proxy/drop-empty-chains.sh
    - user: root
    - mode: '0644'
    - require:
      - file: /etc/saltern
    - require_in:
      - kube-proxy runs

The kernel tracks connections:
  kmod.present:
    - name: nf_conntrack
    - persist: True
    - provides: /proc/sys/net/netfilter/nf_conntrack_max

{{ running('kube-proxy') }}
    - require:
      - The kernel tracks connections
      - file: {{ marker }}
      - saltern-proxy runs
{%- else %}

kube-proxy is off:
  service.dead:
    - name: kube-proxy
    - enable: False

# Rules that nothing keeps current would send Services' traffic to pods that are gone. They go once,
# with the marker: any that appear later are those of another kube-proxy.
kube-proxy's rules go with it:
  cmd.run:
    - name: nft 'table ip kube-proxy; delete table ip kube-proxy; table ip6 kube-proxy; delete table ip6 kube-proxy' && rm {{ marker }}
    - onlyif: test -e {{ marker }}
    - require:
      - kube-proxy is off
{%- endif %}
