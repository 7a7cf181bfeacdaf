the programs:
  pkg.installed:
    - pkgs: [cron, locales, tzdata, git, iptables, openssh-client]
    - install_recommends: False

Atlantic/Faroe: timezone.system

fo_FO.UTF-8 UTF-8: locale.present

fo_FO.UTF-8: locale.system

locales:
  debconf.set:
    - data:
        locales/default_environment_locale: {type: select, value: fo_FO.UTF-8}

pilot:
  user.present:
    - fullname: Pilot
    - gid: users
    - groups: [users, mail]
    - roomnumber: 7
    - workphone: 12
    - password: fair winds
    - hash_password: True
    - maxdays: 90
    - expire: 30000

echo tide:
  cron.present: [user: pilot, minute: 5, hour: 4, comment: Twice a day would be better]

MAILTO:
  cron.env_present: [user: pilot, value: pilot]

quay.invalid:
  ssh_known_hosts.present:
    - user: pilot
    - port: 2222
    - fingerprint: SHA256:unused
    - enc: ssh-ed25519
    - key: AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA

user.name:
  git.config_set: [user: pilot, global: True, value: Pilot]

a repository of charts:
  cmd.run:
    - name: >-
        git init /srv/charts && cd /srv/charts && echo chart >north && git add north &&
        git -c user.name=Pilot -c user.email=pilot@lab.invalid commit --message North
    - creates: /srv/charts

/srv/charts:
  git.latest: [target: /opt/charts]

reader:
  alternatives.install: [link: /usr/local/bin/reader, path: /usr/bin/cat, priority: 20]

the other reader:
  alternatives.install: [name: reader, link: /usr/local/bin/reader, path: /usr/bin/tac, priority: 10]

the chosen reader:
  alternatives.set: [name: reader, path: /usr/bin/tac]

harbour:
  alias.present: [target: [pilot, root]]

HARBOUR: iptables.chain_present

strangers stay out:
  iptables.append:
    - chain: HARBOUR
    - source: not 192.0.2.0/24
    - protocol: tcp
    - dports: [7001, 7002]
    - comment: Only the harbour
    - jump: DROP
    - save: True

cron is told:
  module.wait:
    - service.restart: [cron]
    - watch: [timezone: Atlantic/Faroe]
