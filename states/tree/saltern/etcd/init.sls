{%- from 'saltern/states.jinja' import s, account, binary, certificate, command, directory, running, unit with context %}
{%- set utility = 'etcdutl' if 'etcdutl' in s.bundle.binaries else 'etcdctl' %}
ordering: requisites

include:
  - saltern.etcd.trust

{{ account('etcd') }}
{{ directory(s.bundle.binaries.etcd.directory) }}
{{ binary('etcd', 'etcd') }}
{{ command('etcdctl') }}
{%- if utility == 'etcdutl' %}
{{ command('etcdutl') }}
{%- endif %}
{{ certificate('etcd-server', '/etc/kubernetes/pki/etcd/server', 'etcd', 'etcd', reread=true) }}
{{ certificate('etcd-peer', '/etc/kubernetes/pki/etcd/peer', 'etcd', 'etcd', reread=true) }}
{{ certificate('etcd-healthcheck-client', '/etc/kubernetes/pki/etcd/healthcheck-client', 'root') }}

etcd's data is this member's:
  {{ 'test.nop' if 'etcd' in s.kubeadm.runs else 'etcd.data' }}:
    - name: {{ s.node.data_dirs.etcd | json }}
    - phase: {{ s.etcd.phase }}
    - membership: {{ s.etcd.membership | json }}
    - user: etcd
    - require:
      - The user etcd exists
{%- if s.etcd.phase in ['restorer', 'survivor'] %}
      - {{ utility }} is installed
    - restore:
        program: {{ s.bundle.binaries[utility].path | json }}
        member: {{ s.name | json }}
        peer_url: {{ s.etcd.peer_url | json }}
        {%- if s.etcd.phase == 'restorer' %}
        snapshot: /var/lib/saltern/master/restored-etcd.db
        {%- endif %}
    {%- if 'control-plane' in s.roles %}
    # What the API server has cached is of the former cluster.
    - watch_in:
      - kube-apiserver runs
    {%- endif %}
{%- endif %}

# etcd reads this only when it has no data, so a change restarts nothing. Only the founder is
# ever told "new": any other member that has lost its data refuses to start.
etcd knows how to begin:
  file.managed:
    - name: /etc/kubernetes/etcd.env
    - contents:
      - {{ ('ETCD_INITIAL_CLUSTER=' ~ s.etcd.initial_cluster) | json }}
      - ETCD_INITIAL_CLUSTER_STATE={{ 'new' if s.etcd.phase == 'founder' else 'existing' }}
      - ETCD_INITIAL_CLUSTER_TOKEN={{ s.etcd.membership }}
    - user: root
    - mode: '0644'
    - require:
      - file: /etc/kubernetes

{{ unit('etcd', 'etcd/etcd.service') }}

{%- if s.etcd.phase == 'outside' %}

# Not until the master has added this node as a learner.
etcd runs:
  service.dead:
    - name: etcd
    - enable: False
{%- else %}
{{ running('etcd', gated=true) }}
    {%- if s.etcd.phase == 'learner' %}
    # It is ready only once it has the leader's snapshot. One that reaches no peer exits long before.
    - timeout: 300
    {%- endif %}
    - require:
      - etcd's data is this member's
      - etcd knows how to begin
      {%- if s.etcd.phase == 'learner' %}
      # Its peers turn it away unless it speaks from the address in its certificate.
      - The nftables table is in place
      {%- endif %}
    - watch:
      - file: /etc/kubernetes/pki/etcd/ca.crt
{%- endif %}
