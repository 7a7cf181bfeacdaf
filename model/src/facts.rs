use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Invalid;

/// What a node says about itself. Untrusted: the master calls [`Facts::check`] on receipt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// As the kernel has it, capitals included.
    pub hostname: String,
    pub fqdn: String,
    pub machine_id: String,
    /// `amd64` or `arm64`.
    pub arch: String,
    pub os: Os,
    pub kernel_release: String,
    /// As `systemd-detect-virt` has it: `none`, `kvm`, `docker` and so on.
    pub virtualization: String,
    /// Such as `257`.
    pub systemd_version: String,
    /// Such as `2.41`. Empty if it is not known, as from an agent of 0.1.
    pub glibc_version: String,
    /// `Enforcing` or `Permissive`. Empty where SELinux is off.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub selinux: String,
    pub cpus: u32,
    pub memory_mib: u64,
    /// Without loopback, and without what saltern or pods made.
    pub interfaces: Vec<Interface>,
    /// False where the kernel lacks IPv6 or has it switched off.
    pub ipv6: bool,
    /// The host mounts the old cgroup hierarchies, not the unified one.
    pub cgroup_v1: bool,
    /// The resolvers that a pod can reach: no loopback ones, and those behind a local stub.
    pub nameservers: Vec<IpAddr>,
    pub search_domains: Vec<String>,
    /// Its saltern is 0.1, which does not send this.
    #[serde(default = "yes")]
    pub lacks_addons: bool,
}

fn yes() -> bool {
    true
}

/// From `/etc/os-release`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Os {
    pub id: String,
    pub id_like: Vec<String>,
    pub name: String,
    pub version_id: String,
    pub codename: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interface {
    pub name: String,
    pub mac: String,
    pub mtu: u32,
    pub up: bool,
    /// Without link-local and temporary addresses, and without the API's VIP.
    pub addresses: Vec<Address>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The address with its prefix length, as `ip addr` shows it.
    pub cidr: IpNet,
    /// Duplicate address detection has not passed, so nothing can bind to it.
    #[serde(default)]
    pub tentative: bool,
}

impl Facts {
    /// Stands for a fact of a machine that has not been seen. No real one has these characters.
    pub const UNKNOWN: &str = "<unknown>";
    const MAX_ITEMS: usize = 1024;

    pub fn addresses(&self) -> impl Iterator<Item = (&Interface, &Address)> {
        self.interfaces.iter().flat_map(|interface| interface.addresses.iter().map(move |a| (interface, a)))
    }

    pub fn interface_with(&self, address: IpAddr) -> Option<&Interface> {
        self.addresses().find(|(_, held)| held.cidr.addr() == address).map(|(interface, _)| interface)
    }

    /// Whether the host is known to have a glibc older than `needed`, such as `[2, 34]`.
    pub fn lacks_glibc(&self, needed: &[u32]) -> bool {
        let found: Vec<u32> = self.glibc_version.split('.').map_while(|number| number.parse().ok()).collect();
        !found.is_empty() && found.as_slice() < needed
    }

    /// Whether a character may stand in a fact: none that means something to YAML, Jinja or a shell.
    pub fn allows(character: char) -> bool {
        character.is_ascii_alphanumeric() || " ._-+/:~".contains(character)
    }

    /// Refuses facts that could change the meaning of a template they are put in.
    pub fn check(&self) -> Result<(), Invalid> {
        let lists = [self.interfaces.len(), self.addresses().count(), self.nameservers.len()];
        if lists.iter().sum::<usize>() + self.search_domains.len() + self.os.id_like.len() > Self::MAX_ITEMS {
            return Err(Invalid(format!("the facts list more than {} items", Self::MAX_ITEMS)));
        }
        let Os { id, id_like, name, version_id, codename } = &self.os;
        let words =
            [&self.hostname, &self.fqdn, &self.machine_id, &self.arch, &self.kernel_release, id, version_id]
                .into_iter()
                .chain([codename, &self.virtualization, &self.systemd_version, &self.glibc_version])
                .chain([&self.selinux])
                .chain(id_like)
                .chain(&self.search_domains)
                .chain(self.interfaces.iter().flat_map(|interface| [&interface.name, &interface.mac]));
        let is_safe =
            |text: &str| text.len() <= 253 && text.chars().all(Self::allows) && !text.contains(": ");
        let mut unsafe_words = words.filter(|word| !is_safe(word) || word.contains(' '));
        match unsafe_words.next().or((!is_safe(name)).then_some(name)) {
            Some(text) => Err(Invalid(format!("the fact {text:.80?} is too long or has unsafe characters"))),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glibc_versions_compare_by_number_and_an_unknown_one_passes() {
        let lacks =
            |found: &str| Facts { glibc_version: found.into(), ..Facts::default() }.lacks_glibc(&[2, 34]);
        assert_eq!(["2.4", "2.34", "2.41", ""].map(lacks), [true, false, false, false]);
    }

    #[test]
    fn facts_that_could_steer_a_template_are_refused() {
        let named = |hostname: &str| Facts { hostname: hostname.into(), ..Facts::default() }.check();
        assert!(named("Rack-7.example").is_ok());
        for bad in ["a\nb: c", "{{ pillar }}", "a; reboot", "$(id)", "a b", &"a".repeat(300)] {
            assert!(named(bad).is_err(), "{bad:?}");
        }
    }
}
