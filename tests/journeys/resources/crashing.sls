/etc/systemd/system/crashing.service:
  file.managed:
    - contents: |
        [Unit]
        StartLimitIntervalSec=0
        [Service]
        Type=notify
        ExecStart=/bin/sh -c 'echo no such flag; sleep 0.1; exit 1'
        Restart=always
        RestartSec=0.5

crashing:
  service.running: []
