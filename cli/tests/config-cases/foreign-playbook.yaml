# A playbook is a list.
# exit: 2
# shows: this is an Ansible playbook
# hides: did you mean
# hides: no such key
---
- hosts: all
  roles: [kubernetes]
