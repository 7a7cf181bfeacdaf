//! Notices what a firewall reload or a network manager takes out of the kernel, and puts back the rules of
//! kube-proxy and the CNI plugins, which do not notice. The rest is for the plan's own states to put back.

mod host_ports;
mod service_rules;

use std::io;

use saltern_model::{Plan, State};

use self::service_rules::ServiceRules;
use crate::{
    error::{Context, Result},
    facts::read,
    home::{Home, Kept},
    netlink::{
        Events,
        tables::{
            TableFamily::{Inet, Ip, Ip6},
            TableName, Tables,
        },
    },
};

pub use service_rules::COPIES;

const OWN_TABLE: TableName = TableName(Inet, "saltern");
const OWN_RULES: &str = "/etc/saltern/firewall.nft";
/// Those that the built-in states set.
const SYSCTLS: [&str; 4] = [
    "/proc/sys/net/ipv4/ip_forward",
    "/proc/sys/net/ipv6/conf/all/forwarding",
    "/proc/sys/net/bridge/bridge-nf-call-iptables",
    "/proc/sys/net/bridge/bridge-nf-call-ip6tables",
];

/// The states that put back what [`Upkeep::round`] finds lost.
pub fn restores_network(state: &State) -> bool {
    match state.module.as_str() {
        "network" => matches!(state.function.as_str(), "routes" | "firewall"),
        "sysctl" => state.origin.builtin,
        _ => false,
    }
}

/// A table, and its handle when it was last seen with rules.
struct Watched {
    name: TableName,
    /// A chain that is never empty, where the table is too large to ask for all of its rules.
    chain: Option<&'static str>,
    handle: Option<u64>,
}

impl Watched {
    fn new(name: TableName) -> Self {
        Self { name, chain: None, handle: None }
    }

    /// Whether the table has gone, been emptied or been replaced since the last look. A firewall that loads
    /// a saved ruleset replaces it with an old one.
    fn is_lost(&mut self, tables: &Tables) -> io::Result<bool> {
        let now = tables.handle(self.name, self.chain)?;
        Ok(std::mem::replace(&mut self.handle, now).is_some_and(|before| Some(before) != now))
    }
}

pub struct Upkeep {
    home: Home,
    events: Events,
    tables: Tables,
    /// Of nftables, at the last round.
    generation: Option<u64>,
    own_table: Watched,
    host_ports: [Watched; 2],
    /// Also at the start, for what was lost while no agent ran.
    host_ports_are_due: bool,
    services: [ServiceRules; 2],
    sysctls: [bool; SYSCTLS.len()],
}

impl Upkeep {
    pub fn open(home: Home) -> Result<Self> {
        Ok(Self {
            home,
            events: Events::open().context("follow the kernel's routes")?,
            tables: Tables::open().context("follow nftables")?,
            generation: None,
            own_table: Watched::new(OWN_TABLE),
            host_ports: [Ip, Ip6].map(|family| Watched::new(TableName(family, "cni_hostport"))),
            host_ports_are_due: false,
            services: [Ip, Ip6].map(ServiceRules::new),
            sysctls: [true; SYSCTLS.len()],
        })
    }

    /// Calls `lost` if the states of [`restores_network`] should run. With nothing changed, it costs a few
    /// system calls.
    pub fn round(&mut self, lost: &dyn Fn()) -> Result<()> {
        let sysctls = SYSCTLS.map(|path| read(path).trim() == "1");
        let before = std::mem::replace(&mut self.sysctls, sysctls);
        if self.events.tell_of_a_loss() || before.iter().zip(sysctls).any(|(was, is)| *was && !is) {
            lost();
        }
        self.keep_tables(lost)
    }

    fn keep_tables(&mut self, lost: &dyn Fn()) -> Result<()> {
        const ASKING: &str = "ask for the nftables tables";
        let generation = self.tables.generation().context(ASKING)?;
        if self.generation != Some(generation) {
            // With no table, it may have been made and lost again between two rounds.
            let is_replaced = self.own_table.is_lost(&self.tables).context(ASKING)?;
            if is_replaced || self.own_table.handle.is_none() && read(OWN_RULES).contains("chain ") {
                lost();
            }
            for table in &mut self.host_ports {
                self.host_ports_are_due |= table.is_lost(&self.tables).context(ASKING)?;
            }
            self.host_ports_are_due |=
                self.generation.is_none() && self.host_ports.iter().all(|it| it.handle.is_none());
            for rules in &mut self.services {
                rules.look(&self.tables).context(ASKING)?;
            }
            self.generation = Some(generation);
        }
        let host_ports = self.restore_host_ports();
        let plan = || Ok::<Plan, _>(self.home.read::<Kept>()?.map(|kept| kept.plan).unwrap_or_default());
        service_rules::keep(&mut self.services, &self.tables, plan).and(host_ports)
    }

    fn restore_host_ports(&mut self) -> Result<()> {
        if self.host_ports_are_due {
            host_ports::restore(&self.host_ports.each_ref().map(|table| table.name))?;
            self.host_ports_are_due = false;
            for table in &mut self.host_ports {
                table.is_lost(&self.tables).context("look at the host ports' rules")?;
            }
        }
        Ok(())
    }
}
