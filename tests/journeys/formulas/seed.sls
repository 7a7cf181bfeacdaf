{% if not salt['file.file_exists']('/root/seeded') %}
/root/seeded:
  file.managed:
    - contents: seed
{% endif %}
