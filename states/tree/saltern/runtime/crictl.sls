{%- from 'saltern/states.jinja' import s, command, directory with context %}
ordering: requisites

{%- if 'crictl' in s.bundle.binaries %}
{{ directory(s.bundle.binaries.crictl.directory) }}
{{ command('crictl') }}

crictl finds containerd:
  file.serialize:
    - name: /etc/crictl.yaml
    - serializer: yaml
    - dataset:
        runtime-endpoint: unix:///run/containerd/containerd.sock
        image-endpoint: unix:///run/containerd/containerd.sock
    - user: root
    - mode: '0644'
{%- endif %}
