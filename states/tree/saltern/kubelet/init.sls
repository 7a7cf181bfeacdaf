{%- from 'saltern/states.jinja' import s, binary, certificate, cgroup_driver, configuration, kubeconfig, running, unit with context %}
ordering: requisites

include:
  - saltern.kubelet.kubeadm
  - saltern.kubelet.manifests

{{ binary('kubelet', 'kubelet') }}
{{ kubeconfig('kubelet', 'root', 'kubelet') }}
{{ certificate('kubelet-server', '/etc/kubernetes/pki/kubelet', 'root', 'kubelet') }}

# The kubelet keeps its own data here too, and sets the mode itself.
/var/lib/kubelet:
  file.directory:
    - user: root
    - makedirs: True

{%- load_yaml as defaults %}
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
authorization: {mode: Webhook}
readOnlyPort: 0
enableProfilingHandler: false
tlsCertFile: /etc/kubernetes/pki/kubelet.crt
tlsPrivateKeyFile: /etc/kubernetes/pki/kubelet.key
rotateCertificates: false
# A kubelet that has just restarted may report NotReady, and corrects that at its next look.
# Only a change is sent at once.
nodeStatusUpdateFrequency: 2s
nodeStatusReportFrequency: 5m
cgroupDriver: {{ cgroup_driver }}
{%- if s.node.cgroup_v1 %}
# From 1.35 the kubelet refuses such a host by default.
failCgroupV1: false
{%- endif %}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# Services are kept with nftables, and iptables may not be installed.
makeIPTablesUtilChains: false
clusterDomain: {{ s.cluster.domain | json }}
clusterDNS: [{{ s.node.dns_address | json }}]
resolvConf: /etc/kubernetes/resolv.conf
staticPodPath: /etc/kubernetes/manifests
{%- endload %}
{{ configuration('kubelet', '/var/lib/kubelet/config.yaml', defaults) }}

Pods get resolvers that they can reach:
  file.managed:
    - name: /etc/kubernetes/resolv.conf
    - contents:
      - '# Managed by saltern.'
      {%- for server in s.node.nameservers %}
      - {{ ('nameserver ' ~ server) | json }}
      {%- endfor %}
      {%- if s.node.search_domains %}
      - {{ ('search ' ~ s.node.search_domains | join(' ')) | json }}
      {%- endif %}
    - user: root
    - mode: '0644'
    - require:
      - file: /etc/kubernetes
    - require_in:
      - kubelet runs

{{ unit('kubelet', 'kubelet/kubelet.service') }}

{{ running('kubelet') }}
    - require:
      - containerd runs
      - saltern-proxy runs
      - The image pause is present
