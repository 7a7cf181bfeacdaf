{%- set s = pillar.saltern %}
ordering: requisites

The kernel has overlayfs:
  kmod.present:
    - name: overlay
    - persist: True
    # containerd loads it where it is a module; this makes sure of it at boot.
    - optional: True

The kernel filters bridged traffic:
  kmod.present:
    - name: br_netfilter
    - persist: True
    - provides: /proc/sys/net/bridge

{%- set wanted = {
  'ipv4': ['net.ipv4.ip_forward', 'net.bridge.bridge-nf-call-iptables'],
  'ipv6': ['net.ipv6.conf.all.forwarding', 'net.bridge.bridge-nf-call-ip6tables'],
} %}
{%- for family in s.networks.families %}
{%- for name in wanted[family] %}

{{ name }}:
  sysctl.present:
    - value: 1
    - require:
      - The kernel filters bridged traffic
{%- endfor %}
{%- endfor %}
