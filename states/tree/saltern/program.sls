ordering: requisites

# The shell's parent is the agent, which still has the program open. Another release comes only by `saltern upgrade`.
saltern is installed:
  cmd.run:
    - name: cd /usr/local/bin && install -m 0755 "/proc/$PPID/exe" saltern.new && mv saltern.new saltern
    - creates: /usr/local/bin/saltern
    - require_in:
      - saltern-proxy runs
