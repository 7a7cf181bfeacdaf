//! Services, the kernel, mounts, the environment, names and the clock.

use std::net::IpAddr;

use minijinja::{State, Value};
use saltern_model::question::Question;

use super::{Family, ask, list, map, only, text};
use crate::jinja::{
    args::{Argument, Result, bind, refuse},
    values::{self, from_json},
};

pub const FUNCTIONS: Family = &[
    ("service.available", |state, args| service(state, args, "available", true)),
    ("service.missing", |state, args| service(state, args, "available", false)),
    ("service.enabled", |state, args| service(state, args, "enabled", true)),
    ("service.disabled", |state, args| service(state, args, "enabled", false)),
    ("service.masked", |state, args| service(state, args, "masked", true)),
    ("service.status", |state, args| service(state, args, "running", true)),
    ("sysctl.get", |state, args| {
        Ok(text(&ask(state, "sysctl.get", Question::Sysctl(only(args, "name")?))?).into())
    }),
    ("network.interfaces", |state, _| Ok(map(&ask(state, "network.interfaces", Question::Interfaces)?))),
    ("network.interface", |state, args| {
        Ok(list(&ask(state, "network.interface", Question::Interfaces)?[only(args, "iface")?]["inet"]))
    }),
    ("mount.active", |state, _| Ok(map(&ask(state, "mount.active", Question::Mounts)?))),
    ("mount.is_mounted", |state, args| {
        Ok(ask(state, "mount.is_mounted", Question::Mounts)?.get(only(args, "name")?).is_some().into())
    }),
    ("environ.get", |state, args| {
        let [name, default] = bind(args, ["key", "default"])?;
        let default = if default.is_undefined() { "".into() } else { default };
        Ok(from_json(&ask(state, "environ.get", Question::Variable(name.text()?.into()))?).or(default))
    }),
    ("dig.A", |state, args| resolve(state, args, IpAddr::is_ipv4)),
    ("dig.AAAA", |state, args| resolve(state, args, IpAddr::is_ipv6)),
    ("dnsutil.A", |state, args| resolve(state, args, IpAddr::is_ipv4)),
    ("dnsutil.AAAA", |state, args| resolve(state, args, IpAddr::is_ipv6)),
    ("status.time", |state, args| {
        time(state, bind(args, ["format"])?[0].text_or("%A, %d. %B %Y %I:%M%p")?, None)
    }),
    ("timezone.get_zone", |state, _| {
        let target = ask(
            state,
            "timezone.get_zone",
            Question::Link { path: "/etc/localtime".into(), resolve: false },
        )?;
        Ok(text(&target).split_once("zoneinfo/").map_or("UTC", |(_, zone)| zone).into())
    }),
];

fn service(state: &State, args: &[Value], property: &str, wanted: bool) -> Result<Value> {
    let unit = ask(state, "service.status", Question::Service(only(args, "name")?))?;
    Ok(((unit[property] == true) == wanted).into())
}

fn resolve(state: &State, args: &[Value], family: fn(&IpAddr) -> bool) -> Result<Value> {
    let found = ask(state, "dnsutil.A", Question::Resolve(only(args, "host")?))?;
    let addresses = found.as_array().into_iter().flatten().filter_map(|address| text(address).parse().ok());
    Ok(values::list(addresses.filter(family).map(|address| address.to_string())))
}

fn time(state: &State, format: &str, at: Option<i64>) -> Result<Value> {
    Ok(text(&ask(state, "strftime", Question::Time { format: format.into(), at })?).into())
}

/// The `strftime` filter, in the node's time zone.
pub fn format_date(state: &mut State, args: &[Value]) -> Result<Value> {
    let [date, format] = bind(args, ["date", "format"])?;
    let seconds =
        || date.to_string().parse::<f64>().map_err(|_| refuse("strftime takes None, or seconds since 1970"));
    let at = date.is_given().then(seconds).transpose()?;
    time(state, format.text_or("%Y-%m-%d")?, at.map(|seconds| seconds as i64))
}
