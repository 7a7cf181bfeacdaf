//! The kernel's links, addresses, routes and neighbours, over a blocking netlink socket.

mod address;
mod events;
mod link;
mod neighbour;
pub mod nft;
mod route;
mod socket;
pub mod tables;

pub use address::Address;
pub use events::Events;
pub use link::{BRIDGE, Link, Mac, Tunnel, VXLAN};
pub use neighbour::{Neighbour, Table};
pub use route::Route;
pub use socket::Netlink;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_lists_its_tables_to_anyone() {
        let netlink = Netlink::open().unwrap();
        let loopback = netlink.link("lo").unwrap().unwrap();
        assert!(loopback.loopback);
        assert_eq!(netlink.link("no-such-link").unwrap(), None);
        let addresses = netlink.addresses().unwrap();
        assert!(addresses.iter().any(|held| held.link == loopback.index && held.cidr.addr().is_loopback()));
        assert!(netlink.routes().unwrap().iter().all(|route| !route.to.addr().is_loopback()));
    }
}
