{%- set s = pillar.saltern %}
ordering: requisites

The kernel has overlayfs:
  kmod.present:
    - name: overlay
    - persist: True
    # containerd loads it where it is a module; this makes sure of it at boot.
    - optional: True

{%- for family in s.networks.families %}

{{ 'net.ipv4.ip_forward' if family == 'ipv4' else 'net.ipv6.conf.all.forwarding' }}:
  sysctl.present:
    - value: 1
{%- endfor %}

{#- Another CNI may have no bridge. #}
{%- if s.networks.cni != 'none' %}

The kernel filters bridged traffic:
  kmod.present:
    - name: br_netfilter
    - persist: True
    - provides: /proc/sys/net/bridge

{%- for family in s.networks.families %}

net.bridge.bridge-nf-call-{{ 'iptables' if family == 'ipv4' else 'ip6tables' }}:
  sysctl.present:
    - value: 1
    - require:
      - The kernel filters bridged traffic
{%- endfor %}
{%- endif %}
