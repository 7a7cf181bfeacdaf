# About as much as a control-plane node has: 80 files and 10 units.
{% for n in range(70) %}
/opt/many/{{ n }}:
  file.managed:
    - contents: file {{ n }}
    - makedirs: True
{% endfor %}

{% for n in range(10) %}
/etc/systemd/system/many{{ n }}.service:
  file.managed:
    - contents: |
        [Service]
        ExecStart=/bin/sleep infinity
        [Install]
        WantedBy=multi-user.target
{% endfor %}

{% for n in range(10) %}
many{{ n }}:
  service.running:
    - enable: True
    - watch:
      - file: /etc/systemd/system/many{{ n }}.service
{% endfor %}
