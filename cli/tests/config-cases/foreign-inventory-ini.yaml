# An inventory that is not YAML at all.
# exit: 2
# shows: this is an Ansible inventory
# hides: did you mean
# hides: no such key
[control]
cp1.example

[workers]
w[1:3].example
