# Each resource that needs root, from nothing.
crew:
  group.present:
    - gid: 4200
    - system: True

ada:
  user.present:
    - uid: 4201
    - groups: [crew]
    - home: /home/ada
    - shell: /bin/sh
    - fullname: Ada L
    - password: '$6$salt$hash'

ada's key:
  ssh_auth.present:
    - name: AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
    - enc: ssh-ed25519
    - user: ada

/opt/ada/notes:
  file.managed:
    - contents: hers
    - user: ada
    - group: crew
    - mode: '0640'
    - makedirs: True

id -Gn > groups:
  cmd.run:
    - runas: ada
    - creates: /home/ada/groups

net.ipv4.ip_local_port_range:
  sysctl.present:
    - value: 20000 50000

built_in:
  kmod.present:
    - provides: /proc/net/route
    - persist: True

not_in_any_kernel:
  kmod.present:
    - optional: True
    - persist: True

/opt/scratch space:
  mount.mounted:
    - device: tmpfs
    - fstype: tmpfs
    - opts: size=1m
    - mkmnt: True

db.example:
  host.present:
    - ip: 192.0.2.99

tiny:
  pkg.installed:
    - version: '1.0'

/etc/systemd/system/idle.service:
  file.managed:
    - follow_symlinks: False
    - contents: |
        [Service]
        ExecStart=/bin/sleep infinity
        [Install]
        WantedBy=multi-user.target

idle:
  service.running:
    - enable: True
    - unmask: True
    - watch:
      - file: /etc/systemd/system/idle.service
