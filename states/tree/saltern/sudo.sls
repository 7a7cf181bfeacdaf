ordering: requisites

# On RHEL and SUSE, sudo's secure_path lacks /usr/local/bin. The packages' own /usr/bin/saltern is found there.
sudo finds saltern:
  file.symlink:
    - name: /usr/sbin/saltern
    - target: /usr/local/bin/saltern
    - creates: /usr/sbin/saltern
    - onlyif: >-
        test -w /usr/sbin && test ! -e /usr/bin/saltern &&
        exec grep -qsP '^(?!.*/usr/local/bin)\s*Defaults.*secure_path' /etc/sudoers /etc/sudoers.d/* /usr/etc/sudoers
