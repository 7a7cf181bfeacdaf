{%- set s = pillar.saltern %}
ordering: requisites

{%- if s.kubeadm.had_this_node %}

# The package's drop-in, under /usr/lib, would start the package's kubelet.
kubeadm's drop-in for the kubelet is hidden:
  file.managed:
    - name: /etc/systemd/system/kubelet.service.d/10-kubeadm.conf
    - contents: '# Managed by saltern.'
    - makedirs: True
    - user: root
    - mode: '0644'
    - watch_in:
      - kubelet runs
{%- endif %}

{%- if s.kubeadm.is_retired %}

kubeadm is retired:
  kubeadm.retired:
    - name: /etc/kubernetes
{%- endif %}
