# An inventory in YAML.
# exit: 2
# shows: this is an Ansible inventory
# hides: did you mean
# hides: no such key
all:
  hosts:
    cp1: {ansible_host: 192.0.2.11}
