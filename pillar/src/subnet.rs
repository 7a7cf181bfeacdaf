//! The subnet notation, and the search for free subnets. Nothing else resolves either.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;
use saltern_model::Family;

use crate::config::Fault;

/// A range as it is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    /// With any host bits that were typed.
    Cidr(IpNet),
    /// `/LEN#N`
    Numbered { len: u8, index: u128 },
    /// `/LEN`
    Open(u8),
}

impl Notation {
    pub fn family(self) -> Family {
        match self {
            Self::Cidr(net) => family(net),
            Self::Numbered { len, .. } | Self::Open(len) => family_of_length(len),
        }
    }
}

impl FromStr for Notation {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let Some(rest) = text.strip_prefix('/') else {
            return cidr(text).map(Self::Cidr);
        };
        let (len, index) = rest.split_once('#').map_or((rest, None), |(len, index)| (len, Some(index)));
        let len =
            number(len, 10).and_then(|len| u8::try_from(len).ok()).filter(|len| (1..=128).contains(len));
        let len = len.ok_or_else(|| {
            Fault::new("has no valid length", "write /LEN or /LEN#N, with a decimal LEN from 1 to 128")
        })?;
        let Some(index) = index else { return Ok(Self::Open(len)) };
        let index = number(index, 16).ok_or_else(|| {
            Fault::new("has no valid subnet number", "write /LEN#N, with N in bare hexadecimal, as in /64#1f")
        })?;
        Ok(Self::Numbered { len, index })
    }
}

fn number(text: &str, radix: u32) -> Option<u128> {
    u128::from_str_radix(text, radix).ok().filter(|_| !text.starts_with('+'))
}

/// Reads `ADDRESS/LEN`. Unlike ipnet, it refuses octets with leading zeros, which some tools take for octal.
pub fn cidr(text: &str) -> Result<IpNet, Fault> {
    let read = || {
        let (address, len) = text.split_once('/')?;
        IpNet::new(address.parse().ok()?, number(len, 10)?.try_into().ok()?).ok()
    };
    read().ok_or_else(|| {
        Fault::new("is not a range", "write an address and a length, such as 192.0.2.0/24 or 2001:db8::/64")
    })
}

pub fn family(net: IpNet) -> Family {
    Family::of(net.addr())
}

pub fn family_of_length(len: u8) -> Family {
    if len > 32 { Family::Ipv6 } else { Family::Ipv4 }
}

pub fn of_family(nets: &[IpNet], wanted: Family) -> Option<IpNet> {
    nets.iter().copied().find(|net| family(*net) == wanted)
}

pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}

pub fn covers(nets: &[IpNet], address: IpAddr) -> bool {
    nets.iter().any(|net| net.contains(&address))
}

/// Subnet number `index` of length `len` inside `parent`.
pub fn carve(parent: IpNet, len: u8, index: u128) -> Result<IpNet, Fault> {
    fits(parent, len)?;
    let highest = ones(len - parent.prefix_len());
    let offset = index.checked_shl((parent.max_prefix_len() - len).into()).unwrap_or(0);
    let subnet = (index <= highest).then(|| starting_at(parent, bits(parent.network()) | offset, len));
    subnet.flatten().ok_or_else(|| {
        Fault::new(
            format!("is past the end of {parent}"),
            format!("choose from /{len}#0 to /{len}#{highest:x}; the number is hexadecimal"),
        )
    })
}

/// Whether `parent` has subnets of this length.
pub fn fits(parent: IpNet, len: u8) -> Result<(), Fault> {
    let (shortest, longest) = (parent.prefix_len(), parent.max_prefix_len());
    if (shortest..=longest).contains(&len) {
        return Ok(());
    }
    Err(Fault::new(
        format!("does not fit in {parent}"),
        format!("use a length from /{shortest} to /{longest}"),
    ))
}

/// A range, and which parts of it are taken.
#[derive(Debug, Clone)]
pub struct Pool {
    parent: IpNet,
    /// First and last address of each run. Runs that touch are joined, so a packed pool has one.
    taken: BTreeMap<u128, u128>,
}

impl Pool {
    pub fn new(parent: IpNet, taken: impl IntoIterator<Item = IpNet>) -> Self {
        let mut pool = Self { parent, taken: BTreeMap::new() };
        taken.into_iter().filter(|net| overlap(parent, *net)).for_each(|net| pool.take(net));
        pool
    }

    /// Takes the lowest free subnet of this length.
    pub fn take_lowest(&mut self, len: u8) -> Option<IpNet> {
        fits(self.parent, len).ok()?;
        let host_bits = ones(self.parent.max_prefix_len() - len);
        let mut start = bits(self.parent.network());
        for (&first, &last) in &self.taken {
            if first > start | host_bits {
                break;
            }
            start = start.max((last | host_bits).checked_add(1)?);
        }
        let subnet = starting_at(self.parent, start, len).filter(|subnet| self.parent.contains(subnet))?;
        self.take(subnet);
        Some(subnet)
    }

    /// Takes the highest free subnet of this length.
    pub fn take_highest(&mut self, len: u8) -> Option<IpNet> {
        fits(self.parent, len).ok()?;
        let host_bits = ones(self.parent.max_prefix_len() - len);
        let mut end = bits(self.parent.broadcast());
        for (&first, &last) in self.taken.iter().rev() {
            if last < end & !host_bits {
                break;
            }
            end = end.min((first & !host_bits).checked_sub(1)?);
        }
        let subnet = starting_at(self.parent, end & !host_bits, len).filter(|it| self.parent.contains(it))?;
        self.take(subnet);
        Some(subnet)
    }

    fn take(&mut self, net: IpNet) {
        let (mut first, mut last) = (bits(net.network()), bits(net.broadcast()));
        while let Some((&start, &end)) = self.taken.range(..=last.saturating_add(1)).next_back()
            && end.saturating_add(1) >= first
        {
            self.taken.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.taken.insert(first, last);
    }
}

fn ones(count: u8) -> u128 {
    u128::MAX.checked_shr(128 - u32::from(count)).unwrap_or(0)
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn starting_at(like: IpNet, start: u128, len: u8) -> Option<IpNet> {
    let address = match like {
        IpNet::V4(_) => Ipv4Addr::from_bits(start.try_into().ok()?).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(start).into(),
    };
    IpNet::new(address, len).ok()
}
