# Defaults are filled in, and a command stays as it was typed.
# exit: 0
# shows: timeout: 10m
# shows: where: master
# shows: ! grep -q recovery /proc/mdstat
gates:
  storage: {run: "test -e /run/rebuilt", timeout: 30m}
  raid: {run: "! grep -q recovery /proc/mdstat", where: node, nodes: "w*"}
