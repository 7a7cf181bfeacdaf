{%- from 'saltern/states.jinja' import s, binary, directory, running, unit with context %}
{%- set own_cni = s.networks.cni != 'none' %}
ordering: requisites

{{ directory('/opt/cni/bin') }}
{{ directory('/etc/cni/net.d') }}

{%- for plugin in ['bridge', 'host-local', 'loopback', 'portmap'] %}
{{ binary(plugin, small=true) }}
    {%- if not own_cni %}
    # Another CNI may bring its own build.
    - creates: {{ s.bundle.binaries[plugin].path }}
    {%- endif %}
{%- endfor %}

{%- if own_cni %}

Pods get their addresses:
  file.serialize:
    - name: /etc/cni/net.d/10-saltern.conflist
    - serializer: json
    - dataset:
        cniVersion: 1.0.0
        name: saltern
        plugins:
          - type: bridge
            bridge: saltern0
            isDefaultGateway: true
            hairpinMode: true
            mtu: {{ s.networks.mtu }}
            ipam:
              type: host-local
              # Leases must not outlive a boot, as pods do not.
              dataDir: /run/cni/networks
              ranges:
                {%- for range in s.node.pod_cidrs %}
                - [{subnet: {{ range | json }}}]
                {%- endfor %}
          - type: portmap
            backend: nftables
            capabilities: {portMappings: true}
    - user: root
    - mode: '0644'
    - require:
      - file: /etc/cni/net.d
      - bridge is installed
      - host-local is installed
      - loopback is installed
      - portmap is installed

# Under a site's file that matches every link, it would take pods off their bridge, and the bridge's address.
systemd-networkd leaves the pods' links alone:
  file.managed:
    - name: /etc/systemd/network/00-saltern.network
    - contents:
      - '# Managed by saltern.'
      - '[Match]'
      - Name=saltern0 saltern-vx veth{{ '[0-9a-f]' * 8 }}
      - '[Link]'
      - Unmanaged=yes
    - makedirs: True
    - user: root
    - mode: '0644'

Pods on other nodes are reachable:
  network.routes:
    - cni: {{ s.networks.cni }}
    - mtu: {{ s.networks.mtu }}
    - services: {{ s.networks.services | json }}
{%- endif %}

{%- if own_cni or s.access or s.networks.load_balancers or 'etcd' in s.roles %}

The nftables table is in place:
  network.firewall:
    - name: /etc/saltern/firewall.nft
    - pods: {{ s.networks.pods | json }}
    - masquerade: {{ own_cni }}
    {%- if s.networks.load_balancers and s.node.has_addons %}
    - load_balancers: {{ s.networks.load_balancers | json }}
    {%- endif %}
    {%- for port, allowed in s.access.items() %}
    - {{ port }}: {{ allowed | json }}
    {%- endfor %}
    - require:
      - file: /etc/saltern

{{ unit('saltern-firewall', 'network/saltern-firewall.service', restart=false) }}

{{ running('saltern-firewall') }}
    - require:
      - The nftables table is in place
{%- endif %}

{%- if s.api.name %}

The API's name resolves:
  network.api_name:
    - name: {{ s.api.name | json }}
    - vips: {{ s.api.vips | json }}
{%- endif %}
