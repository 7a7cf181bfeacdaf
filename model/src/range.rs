use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;

use crate::{Family, Invalid};

/// The addresses from one to another, with both. As text, `FIRST-LAST`, a CIDR or one address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AddressRange {
    first: IpAddr,
    last: IpAddr,
}

impl AddressRange {
    pub fn new(first: IpAddr, last: IpAddr) -> Result<Self, Invalid> {
        if Family::of(first) != Family::of(last) {
            return Err(Invalid("write a range for each family".into()));
        }
        if first > last {
            return Err(Invalid(format!("write the lower address first, as in {last}-{first}")));
        }
        Ok(Self { first, last })
    }

    pub fn family(self) -> Family {
        Family::of(self.first)
    }

    pub fn contains(self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    pub fn overlaps(self, other: impl Into<Self>) -> bool {
        let other = other.into();
        self.first <= other.last && other.first <= self.last
    }

    /// The addresses of a pool to ask the network about. They are given out from the start of each range.
    pub fn sample(pool: &[Self]) -> Vec<IpAddr> {
        pool.iter().flat_map(|range| range.iter().take(256)).take(1024).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = IpAddr> + use<> {
        let next = |address: &IpAddr| match address {
            IpAddr::V4(it) => it.to_bits().checked_add(1).map(|bits| Ipv4Addr::from_bits(bits).into()),
            IpAddr::V6(it) => it.to_bits().checked_add(1).map(|bits| Ipv6Addr::from_bits(bits).into()),
        };
        let last = self.last;
        std::iter::successors(Some(self.first), next).take_while(move |address| *address <= last)
    }
}

impl From<IpNet> for AddressRange {
    fn from(net: IpNet) -> Self {
        Self { first: net.network(), last: net.broadcast() }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.first)?;
        if self.first == self.last { Ok(()) } else { write!(f, "-{}", self.last) }
    }
}

impl FromStr for AddressRange {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Ok(net) = text.parse::<IpNet>() {
            return Ok(net.into());
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let address = |text: &str| {
            let remedy = "write both ends in full, as in 192.0.2.200-192.0.2.220, or a CIDR";
            text.parse().map_err(|_| Invalid(remedy.into()))
        };
        Self::new(address(first)?, address(last)?)
    }
}

crate::serde_as_text!(AddressRange);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_has_both_its_ends_and_only_its_own_family() {
        let range: AddressRange = "192.0.2.254-192.0.3.1".parse().unwrap();
        assert_eq!((range.iter().count(), range.to_string().parse()), (4, Ok(range)));
        assert!(range.overlaps("192.0.3.1/32".parse::<IpNet>().unwrap()));
        assert!(!range.overlaps("::/0".parse::<IpNet>().unwrap()));
        assert_eq!(
            "2001:db8::200/126".parse::<AddressRange>().unwrap().to_string(),
            "2001:db8::200-2001:db8::203"
        );
        for text in ["192.0.2.9-192.0.2.1", "192.0.2.1-::1", "192.0.2.200-220", ""] {
            assert!(text.parse::<AddressRange>().is_err(), "{text}");
        }
    }
}
