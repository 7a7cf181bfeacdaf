//! NodePorts on a VIP that has just arrived.

use std::net::IpAddr;

use crate::tool;

/// kube-proxy reads the node's addresses only when it syncs, which in a quiet cluster is once an hour. This
/// adds what its next sync would. It fails where kube-proxy has yet to start, and then is not needed.
pub fn serve_on(address: IpAddr) {
    let family = if address.is_ipv4() { "ip" } else { "ip6" };
    let command = format!("add element {family} kube-proxy nodeport-ips {{ {address} }}");
    tokio::task::spawn_blocking(move || tool::run("nft", [command]));
}
