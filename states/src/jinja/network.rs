//! Filters and functions on addresses.

use std::net::IpAddr;

use ipnet::IpNet;
use minijinja::{State, Value};

use super::{
    args::{Argument, Result, bind, fail, refuse},
    values,
};

/// An address, with or without a prefix length.
fn parse(value: &Value) -> Option<IpNet> {
    let text = value.as_str()?;
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

fn subnet(value: &Value) -> Result<IpNet> {
    parse(value).ok_or_else(|| fail(format!("{value:?} is not an address or a subnet")))
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private() || address.is_loopback() || address.is_link_local(),
        IpAddr::V6(address) => {
            address.is_unique_local() || address.is_loopback() || address.is_unicast_link_local()
        }
    }
}

fn is_of_kind(address: IpAddr, kind: &Value) -> Result<bool> {
    Ok(match kind.text_or("")? {
        "" => true,
        "private" => is_private(address),
        "public" | "global" => !is_private(address),
        "loopback" | "lo" => address.is_loopback(),
        "multicast" => address.is_multicast(),
        _ => return Err(refuse("the kinds of address are private, public, loopback and multicast")),
    })
}

pub fn is_ip(args: &[Value], family: fn(&IpAddr) -> bool) -> Result<Value> {
    let [value, kind] = bind(args, ["value", "options"])?;
    let address = parse(&value).map(|net| net.addr()).filter(family);
    address.map_or(Ok(false), |address| is_of_kind(address, &kind)).map(Value::from)
}

/// The items that are addresses of a family; for one value, itself or null.
pub fn only(args: &[Value], family: fn(&IpAddr) -> bool) -> Result<Value> {
    let [value, kind] = bind(args, ["value", "options"])?;
    let fits =
        |item: &Value| Ok::<_, minijinja::Error>(is_ip(&[item.clone(), kind.clone()], family)?.is_true());
    if !values::is_list(&value) {
        return Ok(fits(&value)?.then_some(value).into());
    }
    let kept = value.try_iter()?.filter_map(|item| fits(&item).map(|fits| fits.then_some(item)).transpose());
    Ok(values::list(kept.collect::<Result<Vec<_>>>()?))
}

/// Applies `change` to a value, or to each item of a list.
fn each(value: &Value, change: impl Fn(&Value) -> Option<Value>) -> Result<Value> {
    if values::is_list(value) {
        return Ok(values::list(value.items()?.iter().filter_map(change)));
    }
    Ok(change(value).into())
}

/// Puts IPv6 addresses in brackets, and leaves all else.
pub fn wrap(_: &mut State, args: &[Value]) -> Result<Value> {
    each(&bind(args, ["value"])?[0], |value| {
        let text = value.as_str().filter(|_| parse(value).is_some_and(|net| net.addr().is_ipv6()));
        let Some(text) = text else { return Some(value.clone()) };
        let (address, length) = text.split_at(text.find('/').unwrap_or(text.len()));
        Some(format!("[{address}]{length}").into())
    })
}

/// Addresses with their prefix lengths, as an interface has them.
pub fn host(_: &mut State, args: &[Value]) -> Result<Value> {
    each(&bind(args, ["value"])?[0], |value| parse(value).map(|net| net.to_string().into()))
}

pub fn hosts(_: &mut State, args: &[Value]) -> Result<Value> {
    let subnet = subnet(&bind(args, ["value"])?[0])?;
    if subnet.max_prefix_len() - subnet.prefix_len() > 16 {
        return Err(refuse("network_hosts lists at most 65536 addresses"));
    }
    Ok(values::list(subnet.hosts().map(|host| host.to_string())))
}

pub fn size(_: &mut State, args: &[Value]) -> Result<Value> {
    let subnet = subnet(&bind(args, ["value"])?[0])?;
    Ok(2u128.saturating_pow((subnet.max_prefix_len() - subnet.prefix_len()).into()).into())
}

pub fn in_subnet(_: &mut State, args: &[Value]) -> Result<Value> {
    let [address, range] = bind(args, ["ip_addr", "cidr"])?;
    Ok(subnet(&range)?.contains(&subnet(&address)?.addr()).into())
}

/// `network.calc_net`.
pub fn containing(_: &mut State, args: &[Value]) -> Result<Value> {
    let [address, mask] = bind(args, ["ip_addr", "netmask"])?;
    let text = if mask.is_given() { format!("{address}/{mask}") } else { address.to_string() };
    let with_mask = || {
        let (address, mask) = text.split_once('/')?;
        IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok()
    };
    Ok(with_mask().map_or_else(|| subnet(&text.as_str().into()), Ok)?.trunc().to_string().into())
}

/// `network.convert_cidr`.
pub fn parts(_: &mut State, args: &[Value]) -> Result<Value> {
    let subnet = subnet(&bind(args, ["cidr"])?[0])?;
    let parts =
        [("network", subnet.network()), ("netmask", subnet.netmask()), ("broadcast", subnet.broadcast())];
    Ok(values::dict(parts.map(|(name, address)| (name.into(), address.to_string().into()))))
}

/// The addresses of a list that lie in one of these networks.
pub fn within(_: &mut State, args: &[Value]) -> Result<Value> {
    let [addresses, networks] = bind(args, ["values", "networks"])?;
    if !networks.is_given() {
        return Ok(addresses);
    }
    let networks = networks.items()?.iter().map(subnet).collect::<Result<Vec<_>>>()?;
    let is_within =
        |item: &Value| parse(item).is_some_and(|it| networks.iter().any(|net| net.contains(&it.addr())));
    let kept = |list: &Value| Ok(values::list(list.items()?.into_iter().filter(is_within)));
    match values::pairs(&addresses) {
        Ok(lists) => Ok(values::dict(
            lists.into_iter().map(|(key, list)| Ok((key, kept(&list)?))).collect::<Result<Vec<_>>>()?,
        )),
        Err(_) => kept(&addresses),
    }
}

/// `network.ip_addrs`, from the grain that lists a family's addresses by interface.
pub fn addresses(grains: &Value, grain: &str, args: &[Value]) -> Result<Value> {
    let [interface, loopback, range, kind] = bind(args, ["interface", "include_loopback", "cidr", "type"])?;
    let range = range.is_given().then(|| subnet(&range)).transpose()?;
    let mut found = std::collections::BTreeSet::new();
    for (name, held) in values::pairs(&grains.get_attr(grain)?).unwrap_or_default() {
        for address in held.try_iter()?.filter_map(|address| parse(&address)).map(|net| net.addr()) {
            let wanted = (!interface.is_given() || interface == name)
                && (loopback.is_true() || !address.is_loopback())
                && range.is_none_or(|range| range.contains(&address))
                && is_of_kind(address, &kind)?;
            found.extend(wanted.then_some(address));
        }
    }
    Ok(values::list(found.iter().map(IpAddr::to_string)))
}
