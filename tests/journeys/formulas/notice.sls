{% set host = salt['cmd.shell']('echo >>/root/asked; cat /etc/hostname') %}
the notice:
  file.managed:
    - name: /etc/notice
    - contents: {{ host }} has {{ 'cron' if salt['pkg.version']('cron') else 'no cron' }}
