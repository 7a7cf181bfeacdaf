echo tide:
  cron.absent: [user: pilot]

MAILTO:
  cron.env_absent: [user: pilot]

'[quay.invalid]:2222':
  ssh_known_hosts.absent: [user: pilot]

user.name:
  git.config_unset: [user: pilot, global: True]

{% for program in ['cat', 'tac'] %}
no {{ program }}:
  alternatives.remove: [name: reader, path: /usr/bin/{{ program }}]
{% endfor %}

HARBOUR: iptables.chain_absent
