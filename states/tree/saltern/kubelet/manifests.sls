{%- from 'saltern/states.jinja' import s, text with context %}
{%- set kubelet, folder = s.components.kubelet, '/etc/kubernetes/manifests' %}
{%- set marker = folder ~ '/.saltern' %}
ordering: requisites

{#- A folder that the operator has chosen is the operator's. #}
{%- if 'staticPodPath' not in kubelet.config.set and ['staticPodPath'] not in kubelet.config.unset
  and 'pod-manifest-path' not in kubelet.args %}

{%- if not s.kubeadm.had_this_node %}

# The kubelet would start them again, on the ports, the addresses and the data of this cluster.
An earlier cluster's static pods are kept in {{ folder }}.before-saltern:
  cmd.run:
    - name: mv --no-target-directory --backup=numbered {{ folder }} {{ folder }}.before-saltern
    - creates: {{ marker }}
    - onlyif: ls {{ folder }} | grep -q .
    - require_in:
      - Static pods have their folder
{%- endif %}

Static pods have their folder:
  file.directory:
    - name: {{ folder }}
    - user: root
    - mode: '0755'
    - require:
      - file: /etc/kubernetes

{{ text(marker, 'The kubelet runs each file here as a static pod, unless its name begins with a dot.') }}
    - require_in:
      - kubelet is configured
{%- endif %}
