{%- from 'saltern/states.jinja' import s, binary, cgroup_driver, command, configuration, directory, running, unit with context %}
{%- set binaries = s.bundle.binaries %}
{%- set registry = s.components.containerd.config.set | traverse('plugins>io.containerd.grpc.v1.cri>registry', {}, '>') %}
ordering: requisites

{%- for path in ['/etc/containerd', binaries.containerd.directory, binaries.runc.directory] %}
{{ directory(path) }}
{%- endfor %}

{{ binary('containerd', 'containerd') }}
{{ binary('containerd-shim-runc-v2') }}
{{ binary('runc', small=true) }}
{{ command('ctr') }}

# Version 2 of the file is the one that both containerd 1.7 and 2.x read.
{%- load_yaml as defaults %}
version: 2
root: {{ s.node.data_dirs.containerd | json }}
plugins:
  io.containerd.grpc.v1.cri:
    sandbox_image: {{ s.bundle.images.pause.reference | json }}
    # No pod is to be safer from the OOM killer than containerd, which also suits hosts that forbid it.
    restrict_oom_score_adj: true
    cni: {bin_dir: /opt/cni/bin, conf_dir: /etc/cni/net.d}
    {#- containerd refuses the older settings for mirrors and TLS beside a config_path. #}
    {%- if not registry | traverse('mirrors') and '"tls":' not in registry | traverse('configs', {}) | json %}
    registry:
      config_path: /etc/containerd/certs.d
      {%- if s.registry_logins %}
      configs: {{ s.registry_logins | json }}
      {%- endif %}
    {%- else %}
    registry: {config_path: ''}
    {%- endif %}
    containerd:
      runtimes:
        runc:
          runtime_type: io.containerd.runc.v2
          options: {SystemdCgroup: {{ cgroup_driver == 'systemd' }}, BinaryName: {{ binaries.runc.path | json }}}
{%- endload %}
{{ configuration('containerd', '/etc/containerd/config.toml', defaults, 'toml') }}

{%- if s.proxy_environment %}

containerd pulls through the proxy:
  file.managed:
    - name: /etc/containerd/proxy.env
    - contents:
      {%- for variable, value in s.proxy_environment.items() %}
      - {{ (variable ~ '=' ~ value | json) | json }}
      {%- endfor %}
    - user: root
    - mode: '0600'
    - require:
      - file: /etc/containerd
    - watch_in:
      - containerd runs
{%- endif %}

{{ unit('containerd', 'runtime/containerd.service') }}

{{ running('containerd') }}
    - require:
      - containerd-shim-runc-v2 is installed
      - runc is installed
      - The kernel has overlayfs
      {%- if s.networks.cni != 'none' %}
      # Found at start, the pod network makes the node Ready at once.
      - Pods get their addresses
      {%- endif %}

Pods have a short time to stop at shutdown:
  file.managed:
    - name: /etc/saltern/stop-pods.sh
    - source: salt://saltern/runtime/stop-pods.sh
    - user: root
    - mode: '0644'
    - require:
      - file: /etc/saltern

{{ unit('saltern-pods', 'runtime/saltern-pods.service', restart=false) }}

{{ running('saltern-pods') }}
    - require:
      - Pods have a short time to stop at shutdown
    # Its start waits for containerd's in any case.
    - follow:
      - containerd runs

{%- for name, image in s.bundle.images.items() %}

{{ ('The image ' ~ name ~ ' is present') | json }}:
  image.present:
    - name: {{ image.reference | json }}
    - blob: {{ image.blob | json }}
    - ctr: {{ binaries.ctr.path | json }}
    - require:
      - containerd runs
      - ctr is installed
{%- endfor %}
