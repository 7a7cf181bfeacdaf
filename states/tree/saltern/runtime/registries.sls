{%- from 'saltern/states.jinja' import s, directory, needs, text with context %}
{%- set root = '/etc/containerd/certs.d/' %}
ordering: requisites

# containerd reads these at each pull, so a change restarts nothing.
{%- for name, registry in s.registries.items() %}
{{ directory(root ~ name) }}

{%- if registry.ca %}
{{ text(root ~ name ~ '/ca.crt', registry.ca) }}
{%- endif %}

{{ (root ~ name ~ '/hosts.toml') | json }}:
  file.managed:
    - contents:
      - '# Managed by saltern.'
      {%- if registry.ca %}
      - {{ ('ca = ' ~ (root ~ name ~ '/ca.crt') | json) | json }}
      {%- endif %}
      {%- for mirror in registry.mirrors %}
      - {{ ('[host.' ~ mirror.url | json ~ ']') | json }}
      - 'capabilities = ["pull", "resolve"]'
        {%- if mirror.ca_of %}
      - {{ ('ca = ' ~ (root ~ mirror.ca_of ~ '/ca.crt') | json) | json }}
        {%- endif %}
        {%- if mirror.is_api_root %}
      - override_path = true
        {%- endif %}
      {%- else %}
      # containerd 1.7 refuses a file without this table.
      - '[host]'
      {%- endfor %}
    - user: root
    - mode: '0644'
    {{- needs(root ~ name ~ '/hosts.toml') }}
{%- endfor %}
