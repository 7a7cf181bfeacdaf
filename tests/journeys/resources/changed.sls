# The same things, wanted otherwise.
ada:
  user.present:
    - groups: []
    - shell: /bin/bash

users:
  group.present:
    - gid: 4300

crew:
  group.present:
    - members: [root]

/opt/ada:
  file.directory:
    - user: root
    - recurse: [user]

/opt/scratch space:
  mount.mounted:
    - device: tmpfs
    - fstype: tmpfs
    - opts: [size=2m, noexec]

tiny:
  pkg.latest: []

idle:
  service.disabled: []

fstrim.service:
  service.masked: []
