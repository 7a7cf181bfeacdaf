#!/bin/bash
# What Salt's formulas need works on real nodes: questions to the node, `--sls`, and the system's modules.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"

states=/etc/saltern/states
changed() { on cp1 saltern highstate w1 --out json "$@" | jq -r '[.[][] | select(.changes != {} or .result != true) | .__id__] | sort[]'; }
runs_of_the_command() { on w1 sh -c 'wc -l </root/asked'; }

lay_the_tree() {
  on cp1 mkdir -p $states
  tar -C "$checkout/tests/journeys/formulas" -c . | on cp1 tar -C $states -x
}

applies_only_that() {
  same 'the notice' "$(changed --sls notice --test)"
  on w1 test ! -e /etc/notice
  same 'the notice' "$(changed --sls notice)"
  same 'w1 has no cron' "$(on w1 cat /etc/notice)"
  on w1 test ! -e /usr/bin/crontab
  same '' "$(changed --sls notice)"
}

asks_the_node_alone() {
  local before
  before=$(runs_of_the_command)
  on cp1 saltern highstate w1
  same $((before + 2)) "$(runs_of_the_command)"
  on cp1 test ! -e /root/asked
}

seeds_only_once() {
  echo mine | on w1 tee /root/seeded
  on w1 saltern call state.apply
  same mine "$(on w1 cat /root/seeded)"
}

follows_new_answers() {
  same 'the notice' "$(changed)"
  same 'w1 has cron' "$(on w1 cat /etc/notice)"
  same '' "$(changed)"
}

renders_from_kept_answers() {
  local before
  before=$(runs_of_the_command)
  on cp1 systemctl restart saltern-master
  eventually 30 says 'w1 has cron' on cp1 saltern render w1
  same "$before" "$(runs_of_the_command)"
}

is_all_set() {
  same /usr/share/zoneinfo/Atlantic/Faroe "$(on w1 readlink /etc/localtime)"
  says fo_FO.utf8 on w1 locale -a
  says LANG=fo_FO.UTF-8 on w1 cat /etc/default/locale
  says '5 4 * * * echo tide' on w1 crontab -u pilot -l
  says MAILTO=pilot on w1 crontab -u pilot -l
  says 'Pilot,7,12' on w1 getent passwd pilot
  same 'mail:x:8:pilot users:x:100:' "$(on w1 getent group mail users | xargs)"
  same 600 "$(on w1 stat -c %a /home/pilot/.ssh/known_hosts)"
  same 90:30000 "$(on w1 getent shadow pilot | cut -d: -f5,8)"
  says ssh-ed25519 on w1 ssh-keygen -F '[quay.invalid]:2222' -f /home/pilot/.ssh/known_hosts
  same Pilot "$(on w1 git config --file /home/pilot/.gitconfig user.name)"
  same chart "$(on w1 cat /opt/charts/north)"
  same /usr/bin/tac "$(on w1 readlink -f /usr/local/bin/reader)"
  says 'harbour: pilot, root' on w1 cat /etc/aliases
  says 'default_environment_locale: fo_FO.UTF-8' on w1 debconf-show locales
  says '-A HARBOUR ! -s 192.0.2.0/24 -p tcp -m multiport --dports 7001,7002' on w1 cat /etc/iptables/rules.v4
  refuses '' on w1 grep KUBE- /etc/iptables/rules.v4
}

is_all_gone() {
  refuses '' on w1 sh -c 'crontab -u pilot -l | grep -e tide -e MAILTO'
  refuses '' on w1 ssh-keygen -F '[quay.invalid]:2222' -f /home/pilot/.ssh/known_hosts
  refuses '' on w1 git config --file /home/pilot/.gitconfig user.name
  refuses '' on w1 iptables -S HARBOUR
  on w1 test ! -L /usr/local/bin/reader
}

up --workers 1
must "the nodes get a repository" lab offer cron locales tzdata git iptables openssh-client
must "the tree is laid" lay_the_tree
check "lint finds nothing in it" says 'errors: 0' on cp1 saltern lint /etc/saltern --strict
check "--sls applies one SLS, whose template has asked the node" applies_only_that
must "a highstate runs a template's command before and after its changes, on the node alone" asks_the_node_alone
check "the kept plan does not run again what was for a missing file" seeds_only_once
check "the next follows the node's new answers, and a third is empty" follows_new_answers
check "the system's modules did their work" is_all_set
check "a restarted master renders from the answers that it kept" renders_from_kept_answers
check "--sls with clean spares the built-in files" eval 'on cp1 saltern highstate w1 --sls tidy && on w1 sh -c "ls /etc/sysctl.d/*saltern*"'
check "an SLS that the top file lacks undoes that work" on cp1 saltern highstate w1 --sls undo
check "all of it" is_all_gone
check "and does nothing the second time" same '' "$(changed --sls undo)"
