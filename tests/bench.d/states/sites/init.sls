{% for number in range(pillar.run.files) %}
{{ pillar.run.directory }}/site-{{ number }}.conf:
  file.managed:
    - source: salt://sites/site.conf.jinja
    - template: jinja
    - user: root
    - group: root
    - mode: '0644'
    - context:
        number: {{ number }}
{% endfor %}
