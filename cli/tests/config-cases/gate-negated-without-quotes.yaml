# YAML takes the ! for a tag. Dropping it would turn the gate around.
# exit: 2
# shows: quotes
gates:
  raid:
    run: ! grep -q recovery /proc/mdstat
