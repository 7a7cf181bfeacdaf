//! What this machine says about itself.

mod answers;
mod resolver;

pub use self::answers::answer;

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    sync::{LazyLock, Mutex},
};

use saltern_model::{Address, Facts, Interface, Os};

use crate::{
    netlink::{self, Link, Netlink},
    process::Tools,
    sync::lock,
};

/// These keep the lists within what [`Facts::check`] takes.
const MAX_INTERFACES: usize = 256;
const MAX_ADDRESSES: usize = 640;
const MAX_LIST: usize = 32;

/// Blocks for a few milliseconds, asks nothing of the network and needs no privilege.
/// What cannot be read is left empty, and the result always passes [`Facts::check`].
pub fn gather() -> Facts {
    let hostname = word(&read("/proc/sys/kernel/hostname"));
    let os_release = fs::read_to_string("/etc/os-release").unwrap_or_else(|_| read("/usr/lib/os-release"));
    let resolver = resolver::for_pods(|path| read(path));
    let is_cpu = |line: &&str| line.strip_prefix("cpu").is_some_and(|rest| !rest.starts_with(' '));
    Facts {
        fqdn: word(fqdn(&hostname, &read("/etc/hosts"))),
        hostname,
        machine_id: word(&read("/etc/machine-id")),
        arch: match std::env::consts::ARCH {
            "x86_64" => "amd64".into(),
            "aarch64" => "arm64".into(),
            other => other.into(),
        },
        os: os(&os_release),
        kernel_release: word(&read("/proc/sys/kernel/osrelease")),
        virtualization: VIRTUALIZATION.clone(),
        systemd_version: version_of("systemctl", "--version"),
        glibc_version: version_of("getconf", "GNU_LIBC_VERSION"),
        selinux: match read("/sys/fs/selinux/enforce").trim() {
            "1" => "Enforcing".into(),
            "0" => "Permissive".into(),
            _ => String::new(),
        },
        cpus: read("/proc/stat").lines().filter(is_cpu).count() as u32,
        memory_mib: memory_mib(),
        lacks_addons: false,
        interfaces: live_interfaces().unwrap_or_else(|error| {
            tracing::warn!("cannot list the network interfaces: {error}");
            Vec::new()
        }),
        cgroup_v1: std::path::Path::new("/sys/fs/cgroup/devices").is_dir(),
        ipv6: has_ipv6(),
        nameservers: resolver.nameservers.into_iter().take(MAX_LIST).collect(),
        search_domains: resolver.search.iter().take(MAX_LIST).map(|domain| word(domain)).collect(),
    }
}

fn ask(program: &str, arguments: &[&str]) -> String {
    crate::tool::run(program, arguments).unwrap_or_default()
}

/// The second word that the program prints. It is run again only once its file has changed.
fn version_of(program: &'static str, argument: &str) -> String {
    type Changed = Option<[i64; 2]>;
    static KNOWN: Mutex<BTreeMap<&str, (Changed, String)>> = Mutex::new(BTreeMap::new());
    let file = Tools::default().find(program).and_then(|path| path.metadata().ok());
    let changed = file.map(|file| [file.ctime(), file.ctime_nsec()]);
    if let Some((_, version)) = lock(&KNOWN).get(program).filter(|(at, it)| *at == changed && !it.is_empty())
    {
        return version.clone();
    }
    let version = word(ask(program, &[argument]).split_whitespace().nth(1).unwrap_or(""));
    lock(&KNOWN).insert(program, (changed, version.clone()));
    version
}

/// It cannot change under a running process. The program fails where it finds none.
static VIRTUALIZATION: LazyLock<String> = LazyLock::new(|| {
    Some(word(&ask("systemd-detect-virt", &[]))).filter(|kind| !kind.is_empty()).unwrap_or("none".into())
});

/// False where the kernel lacks IPv6 or has it switched off on every interface.
pub fn has_ipv6() -> bool {
    read("/proc/sys/net/ipv6/conf/all/disable_ipv6").trim() == "0" || !read("/proc/net/if_inet6").is_empty()
}

pub(crate) fn memory_mib() -> u64 {
    let meminfo = read("/proc/meminfo");
    let kib = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next());
    kib.and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) / 1024
}

/// A file's text; empty if it cannot be read.
pub(crate) fn read(path: impl AsRef<std::path::Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn phrase(text: &str) -> String {
    let safe: String = text.trim().chars().filter(|&character| Facts::allows(character)).take(253).collect();
    safe.split(' ').map(|part| part.trim_end_matches(':')).collect::<Vec<_>>().join(" ")
}

fn word(text: &str) -> String {
    text.trim().chars().map(|c| if Facts::allows(c) && c != ' ' { c } else { '_' }).take(253).collect()
}

/// From `/etc/hosts` alone: a lookup could hang where DNS is broken.
fn fqdn<'a>(hostname: &'a str, hosts: &'a str) -> &'a str {
    let extends =
        |name: &&str| name.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(hostname));
    let lines = hosts.lines().filter_map(|line| line.split('#').next());
    lines.flat_map(|line| line.split_whitespace().skip(1)).find(extends).unwrap_or(hostname)
}

fn os(os_release: &str) -> Os {
    let fields: BTreeMap<_, _> = os_release.lines().filter_map(|line| line.trim().split_once('=')).collect();
    let field = |key| fields.get(key).map_or("", |value| value.trim_matches(['"', '\'']));
    Os {
        id: word(field("ID")),
        id_like: field("ID_LIKE").split_whitespace().take(MAX_LIST).map(word).collect(),
        name: phrase(field("NAME")),
        version_id: word(field("VERSION_ID")),
        codename: word(field("VERSION_CODENAME")),
    }
}

fn live_interfaces() -> io::Result<Vec<Interface>> {
    let netlink = Netlink::open()?;
    Ok(interfaces(&netlink.links()?, &netlink.addresses()?))
}

fn interfaces(links: &[Link], addresses: &[netlink::Address]) -> Vec<Interface> {
    let mut room = MAX_ADDRESSES;
    let describe = |link: &Link| {
        let addresses: Vec<_> = addresses
            .iter()
            .filter(|held| held.link == link.index && held.is_stable())
            .map(|held| Address { cidr: held.cidr, tentative: held.tentative })
            .take(room)
            .collect();
        room -= addresses.len();
        let mac = link.mac.map(|mac| mac.to_string()).unwrap_or_default();
        Interface { name: word(&link.name), mac, mtu: link.mtu, up: link.up, addresses }
    };
    let mut found: Vec<_> =
        links.iter().filter(|link| !link.loopback && !link.serves_pods()).map(describe).collect();
    if found.len() > MAX_INTERFACES {
        found.sort_by_key(|interface| interface.addresses.is_empty());
        found.truncate(MAX_INTERFACES);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(index: u32, name: &str) -> Link {
        Link { index, name: name.into(), ..Link::default() }
    }

    fn held(link: u32, cidr: &str) -> netlink::Address {
        netlink::Address { link, cidr: cidr.parse().unwrap(), ..Default::default() }
    }

    #[test]
    fn this_machine_passes_the_masters_check() {
        let facts = gather();
        facts.check().unwrap();
        assert!(facts.cpus > 0 && facts.memory_mib > 0 && !facts.kernel_release.is_empty());
    }

    #[test]
    fn pod_interfaces_the_vip_and_passing_addresses_are_left_out() {
        let links = [link(2, "eth0"), link(3, "saltern0"), link(4, "veth1a2b"), link(5, "flannel.1")];
        let addresses = [
            held(2, "192.0.2.11/24"),
            held(2, "fe80::1/64"),
            netlink::Address { floating: true, ..held(2, "192.0.2.10/32") },
            netlink::Address { temporary: true, ..held(2, "2001:db8::77/64") },
            held(3, "10.233.0.1/24"),
        ];
        let [only] = &interfaces(&links, &addresses)[..] else { panic!("more than eth0") };
        assert_eq!(only.addresses, [Address { cidr: "192.0.2.11/24".parse().unwrap(), tentative: false }]);
    }

    #[test]
    fn odd_text_and_long_lists_are_made_safe() {
        let links: Vec<_> = (0..2000).map(|index| link(index, "a{b}$c")).collect();
        let addresses: Vec<_> = (1500..2000).flat_map(|index| [held(index, "192.0.2.1/24"); 3]).collect();
        let facts = Facts {
            hostname: word("(none) {{ x }}\n"),
            os: os("NAME=\"Pop!_OS:: (é): x\"\nID='pop os'\nID_LIKE=\"ubuntu debian\"\r\n"),
            interfaces: interfaces(&links, &addresses),
            ..Facts::default()
        };
        facts.check().unwrap();
        assert_eq!(facts.os.id_like, ["ubuntu", "debian"]);
        assert_eq!(facts.addresses().count(), MAX_ADDRESSES);
    }

    #[test]
    fn the_fqdn_comes_from_the_hosts_file() {
        let hosts = "127.0.0.1 localhost # db.old\n192.0.2.1 dbx.example\n192.0.2.2 db.site.example DB\n";
        assert_eq!(fqdn("DB", hosts), "db.site.example");
        assert_eq!(fqdn("web", hosts), "web");
        assert_eq!(fqdn("db.other", hosts), "db.other");
    }
}
