/etc/sysctl.d:
  file.directory:
    - clean: True
