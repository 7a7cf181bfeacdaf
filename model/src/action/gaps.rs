//! The state functions that Salt or its extensions have, and saltern lacks. A state that calls one is no
//! mistake of its author's, so it fails alone, as it does on a minion without that module.

/// Each also stands for the modules that begin with it and `_`, such as `mysql_user`.
const MODULES: &str = "acl acme ansible apache apt at augeas beacon blockdev boto boto3 bower btrfs cabal \
    chef chocolatey cloud composer consul cryptdev ddns disk docker dockerng elasticsearch environ eselect \
    ethtool event firewall firewalld gem github glance glusterfs gnomedesktop gpg grafana grafana4 grains hg http \
    incron influxdb influxdb08 ipset jenkins kernelpkg keyboard keystone keystore ldap libvirt logrotate loop \
    lvs lxc lxd macdefaults macpackage memcached mine mongodb monit mssql mysql netconfig netntp netsnmp \
    netusers nexus nftables npm ntp openvswitch pecl pkgbuild portage postgres process pyenv quota rabbitmq raid \
    rbenv rdp redis reg rsync rvm salt saltutil schedule selinux smtp snap snapper solrcloud sqlite3 ssh_pki \
    stateconf status supervisord svn sysfs syslog_ng sysrc system tls tomcat tuned vault virt virtualenv webutil \
    win x509 xml zabbix zfs zpool";

/// Those of modules that saltern has in part.
const FUNCTIONS: &str = "cmd.call cmd.wait_call cron.file debconf.set_file file.cached file.decode \
    file.hardlink file.mknod file.not_cached file.patch file.pruned file.retention_schedule file.shortcut \
    file.tidied git.config git.detached git.present iptables.flush mount.fstab_absent mount.swap \
    network.managed network.system pip.uptodate pkg.downloaded pkg.group_installed pkg.patch_downloaded \
    pkg.patch_installed ssh_auth.manage";

pub fn is_salts(module: &str, function: &str) -> bool {
    let is_in =
        |family| module.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'));
    MODULES.split_whitespace().any(is_in)
        || FUNCTIONS.split_whitespace().any(|known| known.split_once('.') == Some((module, function)))
}
