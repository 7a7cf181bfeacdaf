//! Where saltern's own files are on a node.

pub const BINARY: &str = "/usr/local/bin/saltern";
pub const CONFIG_DIR: &str = "/etc/saltern";
pub const CONFIG: &str = "/etc/saltern/cluster.yaml";
pub const AGENT_SETTINGS: &str = "/etc/saltern/agent.json";
pub const STATE_DIR: &str = "/var/lib/saltern";
pub const AGENT_STATE: &str = "/var/lib/saltern/agent";
pub const MASTER_STATE: &str = "/var/lib/saltern/master";
/// What an adoption has replaced, and its snapshot of etcd.
pub const KUBEADM_COPY: &str = "/var/lib/saltern/kubeadm";
pub const ADMIN_SOCKET: &str = "/run/saltern/admin.sock";
pub const UNITS: &str = "/etc/systemd/system";
/// Where bootstrap looks for a bundle, if there is none beside the program.
pub const SHARED_DIR: &str = "/usr/local/share/saltern";
pub const BUNDLE_FILE: &str = "saltern-bundle.tar";
