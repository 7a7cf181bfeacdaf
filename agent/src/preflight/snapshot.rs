//! All that preflight looks at, gathered once so that judging it is pure.

use std::{
    collections::BTreeSet,
    io,
    net::{SocketAddr, TcpStream},
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime},
};

use saltern_model::{Cni, Expectation, Role, ports};

use super::{
    addresses::{self, Taken},
    firewall::{self, Blocked},
    folders::{self, Fault},
    kernel::Kernel,
    leftovers::{self, Leftover},
    obstacles::Obstacles,
    processes::{self, HOME, Process},
};
use crate::{
    disk::entries,
    facts::{self, read},
    netlink::{Link, Netlink, Route},
    tool,
};

#[derive(Debug, Default)]
pub struct Snapshot {
    /// Each with the link that it leaves by.
    pub routes: Vec<(Route, Link)>,
    pub routes_error: Option<String>,
    /// Links whose default route comes from advertisements that a forwarding kernel would ignore.
    pub advertised_links: Vec<String>,
    /// Of the ports that this node needs, those that are in use.
    pub listeners: Vec<(Port, Option<Process>)>,
    pub unreachable: Vec<(SocketAddr, String)>,
    /// What the host's own firewall stops.
    pub blocked: Vec<Blocked>,
    pub taken: Vec<Taken>,
    pub rivals: Vec<String>,
    /// The host's own units and users with saltern's names, as problem and remedy.
    pub names_in_use: Vec<(String, String)>,
    pub leftovers: Vec<Leftover>,
    /// The tables with an earlier kube-proxy's iptables rules.
    pub service_rules: Vec<String>,
    /// Not saltern's, like the two below.
    pub drop_ins: Vec<PathBuf>,
    pub cni_configs: Vec<PathBuf>,
    pub etcd_data: Vec<String>,
    pub obstacles: Obstacles,
    pub systemd: bool,
    pub missing_tools: Vec<&'static str>,
    pub nft_version: Option<String>,
    pub missing_libraries: Vec<String>,
    pub glibc: Option<String>,
    pub kernel: Kernel,
    /// By path.
    pub faults: Vec<(String, Fault)>,
    pub memory_mib: u64,
    pub since_1970: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Port {
    pub protocol: &'static str,
    pub number: u16,
    pub user: &'static str,
}

impl Snapshot {
    /// Also tries what the node will do. Once it has a plan, the data and the rules may be its own.
    pub fn with_trials(expected: &Expectation, has_plan: bool) -> Self {
        fn outcome<T: Default>(trial: thread::ScopedJoinHandle<T>) -> T {
            trial.join().unwrap_or_default()
        }
        thread::scope(|scope| {
            let faults = scope.spawn(|| folders::try_all(expected, !entries(HOME).is_empty()));
            let taken = scope.spawn(|| addresses::taken(expected));
            let rules = scope.spawn(|| {
                let tables = if has_plan { Vec::new() } else { firewall::rules::of_host() };
                let has_services = |table: &&firewall::rules::Table| table.text.contains("KUBE-SERVICES");
                // A host on which no model can be built has findings of its kernel, or of its tools.
                let blocked = firewall::blocked(expected, &tables).unwrap_or_default();
                (blocked, tables.iter().filter(has_services).map(|table| table.name.clone()).collect())
            });
            let seen = Self::take(expected);
            let leftovers = if has_plan { Vec::new() } else { leftovers::data(expected) };
            let (blocked, service_rules) = outcome(rules);
            Self { faults: outcome(faults), taken: outcome(taken), blocked, service_rules, leftovers, ..seen }
        })
    }

    /// Only looks.
    pub fn take(expected: &Expectation) -> Self {
        thread::scope(|scope| {
            let knocks: Vec<_> = expected.peers.iter().map(|peer| scope.spawn(|| knock(*peer))).collect();
            let local = Self::local(expected);
            Self { unreachable: knocks.into_iter().filter_map(|knock| knock.join().ok()?).collect(), ..local }
        })
    }

    fn local(expected: &Expectation) -> Self {
        let processes = Process::all();
        let (routes, routes_error) =
            routes().map_or_else(|error| (Vec::new(), Some(error.to_string())), |all| (all, None));
        let swapoff = (read("/proc/swaps").lines().count() > 1).then_some("swapoff");
        let tools = ["nft", "mount", "umount", "useradd"].into_iter().chain(swapoff);
        let second_word = |tool, argument| {
            Some(
                tool::run(tool, [argument])
                    .ok()?
                    .split_whitespace()
                    .nth(1)?
                    .trim_start_matches('v')
                    .to_owned(),
            )
        };
        let is_foreign_etcd =
            |folder: &Path| folder.join("member").is_dir() && !folder.join("saltern-member").exists();
        Self {
            advertised_links: routes
                .iter()
                .filter(|pair| is_fragile(pair))
                .map(|(_, link)| link.name.clone())
                .collect(),
            routes,
            routes_error,
            listeners: listeners(expected, &processes),
            rivals: processes::rivals(&processes),
            names_in_use: leftovers::names_in_use(expected, &processes),
            drop_ins: leftovers::drop_ins(expected),
            cni_configs: entries("/etc/cni/net.d").into_iter().filter(|path| is_foreign_cni(path)).collect(),
            etcd_data: expected
                .data_dirs
                .iter()
                .filter(|folder| is_foreign_etcd(folder.as_ref()))
                .cloned()
                .collect(),
            obstacles: Obstacles::find(&processes),
            systemd: Path::new("/run/systemd/system").is_dir(),
            missing_tools: tools.filter(|name| tool::find(name).is_none()).collect(),
            nft_version: second_word("nft", "--version"),
            missing_libraries: missing_libraries(&expected.libraries),
            glibc: second_word("getconf", "GNU_LIBC_VERSION"),
            kernel: Kernel::find(),
            memory_mib: facts::memory_mib(),
            since_1970: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            ..Self::default()
        }
    }
}

/// A refusal shows that the way is clear: the peer's server may simply not have started yet.
fn knock(peer: SocketAddr) -> Option<(SocketAddr, String)> {
    // A lost packet is no closed way: with a fifth of them lost, one try in three fails.
    const TRIES: usize = 8;
    let mut error = io::Error::from(io::ErrorKind::TimedOut);
    for _ in 0..TRIES {
        error = TcpStream::connect_timeout(&peer, Duration::from_millis(750)).err()?;
        if error.kind() != io::ErrorKind::TimedOut {
            break;
        }
    }
    (error.kind() != io::ErrorKind::ConnectionRefused).then(|| (peer, error.to_string()))
}

/// Those of the peers that refuse a connection.
pub fn rejecting(mut peers: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let error = |peer: &SocketAddr| TcpStream::connect_timeout(peer, Duration::from_millis(750)).err();
    peers.retain(|peer| error(peer).is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused));
    peers
}

fn routes() -> io::Result<Vec<(Route, Link)>> {
    let netlink = Netlink::open()?;
    let links = netlink.links()?;
    let link_of =
        |route: &Route| links.iter().find(|link| link.index == route.link).cloned().unwrap_or_default();
    Ok(netlink.routes()?.into_iter().map(|route| (route, link_of(&route))).collect())
}

fn is_fragile((route, link): &(Route, Link)) -> bool {
    const FROM_ADVERTISEMENT: u8 = 9;
    route.protocol == FROM_ADVERTISEMENT
        && route.to.prefix_len() == 0
        && read(format!("/proc/sys/net/ipv6/conf/{}/accept_ra", link.name)).trim() == "1"
}

fn is_foreign_cni(path: &Path) -> bool {
    let is_config =
        path.extension().is_some_and(|kind| kind == "conf" || kind == "conflist" || kind == "json");
    is_config && !path.ends_with("10-saltern.conflist")
}

pub(super) fn needed_ports(expected: &Expectation) -> impl Iterator<Item = Port> {
    let has = |role| expected.roles.contains(&role);
    [
        (true, "tcp", ports::API_PROXY, "saltern-proxy"),
        (true, "tcp", ports::KUBELET, "the kubelet"),
        (true, "tcp", 10248, "the kubelet"),
        (expected.kube_proxy, "tcp", 10249, "kube-proxy"),
        (expected.kube_proxy, "tcp", 10256, "kube-proxy"),
        (expected.cni == Cni::Vxlan, "udp", ports::VXLAN, "the pod network"),
        (has(Role::Master), "udp", ports::MASTER, "saltern's master"),
        (has(Role::ControlPlane), "tcp", ports::API, "the API server"),
        (has(Role::ControlPlane), "tcp", 10257, "the controller manager"),
        (has(Role::ControlPlane), "tcp", 10259, "the scheduler"),
        (has(Role::Etcd), "tcp", ports::ETCD_CLIENT, "etcd"),
        (has(Role::Etcd), "tcp", ports::ETCD_PEER, "etcd"),
        (has(Role::Etcd), "tcp", 2381, "etcd"),
    ]
    .into_iter()
    .filter_map(|(needed, protocol, number, user)| needed.then_some(Port { protocol, number, user }))
}

fn listeners(expected: &Expectation, processes: &[Process]) -> Vec<(Port, Option<Process>)> {
    let table = |protocol| read(format!("/proc/net/{protocol}")) + &read(format!("/proc/net/{protocol}6"));
    let (tcp, udp) = (table("tcp"), table("udp"));
    // Ours come first: on a node that is set up, that spares reading every process's descriptors.
    let (ours, others): (Vec<_>, Vec<_>) = processes.iter().partition(|process| process.ours);
    let mut found = Vec::new();
    for port in needed_ports(expected) {
        for inode in listening(if port.protocol == "tcp" { &tcp } else { &udp }, port.number) {
            found.push((
                port,
                ours.iter().chain(&others).copied().find(|process| process.has_socket(inode)).cloned(),
            ));
        }
    }
    found.dedup();
    found
}

/// The inodes of the sockets in a `/proc/net` table that wait for others on `port`.
pub fn listening(table: &str, port: u16) -> Vec<&str> {
    const LISTENING: &str = "0A";
    const UNCONNECTED: &str = "07";
    let suffix = format!(":{port:04X}");
    let rows =
        table.lines().filter(|row| row.contains(&suffix)).map(|row| Vec::from_iter(row.split_whitespace()));
    rows.filter_map(|row| match row[..] {
        [_, local, _, LISTENING | UNCONNECTED, _, _, _, _, _, inode, ..] if local.ends_with(&suffix) => {
            Some(inode)
        }
        _ => None,
    })
    .collect()
}

fn missing_libraries(needed: &BTreeSet<String>) -> Vec<String> {
    let cache = tool::run("ldconfig", ["-p"]).unwrap_or_default();
    let cached: BTreeSet<_> = cache.lines().filter_map(|line| line.split_whitespace().next()).collect();
    // The loader also looks here, whatever its cache says.
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = ["/lib64", "/usr/lib64", "/lib", "/usr/lib", &multiarch];
    let is_there = |name: &str| {
        cached.contains(name) || folders.iter().any(|folder| Path::new(folder).join(name).exists())
    };
    needed.iter().filter(|name| !is_there(name)).cloned().collect()
}
