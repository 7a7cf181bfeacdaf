# And each taken away.
ada:
  user.absent:
    - purge: True

crew:
  group.absent: []

built_in:
  kmod.absent:
    - persist: True

/opt/scratch space:
  mount.unmounted:
    - persist: True

db.example:
  host.absent:
    - ip: 192.0.2.99

tiny:
  pkg.purged: []

idle:
  service.dead: []

fstrim.service:
  service.unmasked: []
