//! The state functions that Salt or its extensions have, and saltern lacks. A state that calls one is no
//! mistake of its author's, so it fails alone, as it does on a minion without that module.

/// Each also stands for the modules that begin with it and `_`, such as `mysql_user`.
const MODULES: &str = "acl acme ansible apache apt artifactory at augeas beacon blockdev boto boto3 bower \
    btrfs buildout cabal ceph chef chocolatey cloud composer consul cryptdev csf ddns disk docker dockerng \
    drac elasticsearch environ eselect ethtool event firewall firewalld gem github glance glassfish \
    glusterfs gnomedesktop gpg grafana grafana4 grains heat hg http icinga2 incron influxdb influxdb08 \
    ipmi ipset jboss7 jenkins kapacitor kernelpkg keyboard keystone keystore layman ldap libcloud libvirt \
    logadm logrotate loop lvs lxc lxd macdefaults macpackage makeconf memcached mine modjk mongodb monit \
    mssql mysql netconfig netntp netsnmp netusers neutron nexus nftables npm ntp openstack openvswitch \
    pagerduty pcs pdbedit pecl pkgbuild pkgng portage ports postgres process proxy pyenv quota rabbitmq \
    raid rbenv rdp redis reg rsync rvm salt saltutil schedule selinux slack smtp snap snapper solrcloud \
    splunk sqlite3 ssh_pki stateconf status supervisord svn sysfs syslog_ng sysrc system tls tomcat \
    trafficserver tuned uptime vagrant vault virt virtualenv webutil win wordpress x509 xml zabbix zenoss \
    zfs zk_concurrency zookeeper zpool";

/// Those of modules that saltern has in part.
const FUNCTIONS: &str = "cmd.call cmd.wait_call cron.file debconf.set_file etcd.directory etcd.rm etcd.set \
    etcd.wait_rm etcd.wait_set file.cached file.decode file.hardlink file.mknod file.not_cached file.patch \
    file.pruned file.retention_schedule file.shortcut file.tidied git.config git.detached git.present \
    iptables.flush mount.fstab_absent mount.swap network.managed network.system pip.uptodate \
    pkg.downloaded pkg.group_installed pkg.patch_downloaded pkg.patch_installed ssh_auth.manage";

pub fn is_salts(module: &str, function: &str) -> bool {
    let is_in =
        |family| module.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'));
    MODULES.split_whitespace().any(is_in)
        || FUNCTIONS.split_whitespace().any(|known| known.split_once('.') == Some((module, function)))
}
