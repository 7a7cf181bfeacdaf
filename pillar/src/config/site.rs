//! How the cluster meets its site: the `api`, `access`, `metrics` and `proxies` sections.

use std::net::{IpAddr, SocketAddr};

use base64::{Engine, engine::general_purpose::STANDARD};
use ipnet::IpNet;
use saltern_model::{Family, Secret, ports};
use url::Url;

use super::{
    Access, Api, DnsUpdate, Endpoint, Fault, Networks, Proxies, field::Field, networks, nodes, syntax,
};
use crate::subnet;

pub fn api(field: &Field, networks: &Networks) -> Api {
    let [name, vip, sans, endpoint, dns] = field.section(["name", "vip", "extraSANs", "endpoint", "dns"]);
    if name.is_absent() && !dns.is_absent() {
        dns.fail("there is no name to keep records for", "set api.name");
    }
    let name = name.parse(api_name);
    let vips = vip.list(|text| nodes::address(text, networks));
    networks::one_per_family(&vip, vips.iter().copied().map(Family::of));
    let (extra_sans, endpoint) = (sans.list(alternative_name), endpoint.parse(api_endpoint));
    Api { dns: dns_update(&dns, name.as_deref()), name, vips, extra_sans, endpoint }
}

fn api_endpoint(text: &str) -> Result<Endpoint, Fault> {
    let text = text.strip_prefix("https://").unwrap_or(text).trim_end_matches('/');
    let on_usual_port = || text.trim_matches(['[', ']']).parse().map(|it| SocketAddr::new(it, ports::API));
    let (host, port) = match text.parse::<SocketAddr>().or_else(|_| on_usual_port()) {
        Ok(address) => (address.ip().to_string(), Some(address.port())),
        Err(_) => match text.split_once(':') {
            Some((name, port)) => (syntax::dns_name(name)?, port.parse().ok()),
            None => (syntax::dns_name(text)?, Some(ports::API)),
        },
    };
    let port = port.filter(|port| *port != 0);
    port.map(|port| Endpoint { host, port })
        .ok_or_else(|| Fault::new("has no valid port", "write HOST or HOST:PORT, such as api.example:6443"))
}

fn api_name(text: &str) -> Result<String, Fault> {
    if text.parse::<IpAddr>().is_ok() {
        return Err(Fault::new(
            "is an address",
            "put it in api.vip, or in api.extraSANs if it is a load balancer's",
        ));
    }
    match syntax::dns_name(text)? {
        name if name == "localhost" => Err(Fault::new("is every host's own name", "choose another")),
        name => Ok(name),
    }
}

fn alternative_name(text: &str) -> Result<String, Fault> {
    match (text.parse::<IpAddr>(), text.strip_prefix("*.")) {
        (Ok(address), _) => Ok(address.to_string()),
        (_, Some(domain)) => syntax::dns_name(domain).map(|domain| format!("*.{domain}")),
        _ => syntax::dns_name(text),
    }
}

fn dns_update(field: &Field, name: Option<&str>) -> Option<DnsUpdate> {
    let [server, zone, ttl, key_name, algorithm, secret] =
        field.section(["server", "zone", "ttl", "keyName", "algorithm", "secret"]);
    if !field.is_map() {
        return None;
    }
    for (required, remedy) in [
        (&server, "give the address of the zone's primary server"),
        (&zone, "give the zone that holds api.name"),
        (&key_name, "give the TSIG key's name, as the server knows it"),
        (&secret, "give the TSIG key's secret, in base64"),
    ] {
        if required.is_absent()
            || matches!(required.kind, super::yaml::Kind::Scalar { text, .. } if text.trim().is_empty())
        {
            required.fail("missing", remedy);
        }
    }
    let server = server.parse(|text| {
        let on_port_53 = || text.parse().ok().map(|address| SocketAddr::new(address, 53));
        text.parse().ok().or_else(on_port_53).filter(|server| server.port() != 0).ok_or_else(|| {
            Fault::new("is not an IP address", "write 192.0.2.53, 192.0.2.53:5353 or \"[2001:db8::53]:5353\"")
        })
    });
    let zone = zone.parse(|text| match (syntax::dns_name(text)?, name) {
        (zone, Some(name)) if name != zone && !name.ends_with(&format!(".{zone}")) => {
            Err(Fault::new(format!("does not hold {name}"), "give the zone that api.name is in"))
        }
        (zone, _) => Ok(zone),
    });
    let key_name = key_name.parse_secret(|text| {
        syntax::dns_name(&text.replace('_', "x")).map(|_| text.trim_end_matches('.').to_ascii_lowercase())
    });
    let algorithm = algorithm.choice(&["hmac-sha256", "hmac-sha384", "hmac-sha512"]).unwrap_or("hmac-sha256");
    let secret = secret.parse_secret(|text| {
        let text: String = text.split_whitespace().collect();
        STANDARD
            .decode(&text)
            .map_err(|_| Fault::new("is not base64", "copy it whole from the server's key"))?;
        Ok(Secret::new(text))
    });
    let ttl = ttl.number(0..=604_800).unwrap_or(60);
    Some(DnsUpdate {
        server: server?,
        zone: zone?,
        ttl,
        key_name: key_name?,
        algorithm: algorithm.into(),
        secret: secret?,
    })
}

pub fn access(field: &Field) -> Access {
    let [api, ssh] = field.section(["api", "ssh"]).map(|list| (!list.is_absent()).then(|| list.list(source)));
    Access { api, ssh }
}

/// A range, or one host.
fn source(text: &str) -> Result<IpNet, Fault> {
    text.parse::<IpAddr>().map(IpNet::from).or_else(|_| subnet::cidr(text).map(|net| net.trunc()))
}

pub fn metrics(field: &Field) -> Option<SocketAddr> {
    let [listen] = field.section(["listen"]);
    listen.parse(|text| {
        let on_loopback = || Some(SocketAddr::from(([127, 0, 0, 1], text.parse::<u16>().ok()?)));
        text.parse::<SocketAddr>().ok().or_else(on_loopback).filter(|address| address.port() != 0).ok_or_else(
            || {
                Fault::new(
                    "is not an address with a port",
                    "write 127.0.0.1:4507, or \"[::]:4507\" for every address",
                )
            },
        )
    })
}

pub fn proxies(field: &Field) -> Proxies {
    let [http, https, no_proxy] = field.section(["http", "https", "noProxy"]);
    Proxies {
        http: http.parse_secret(proxy_url),
        https: https.parse_secret(proxy_url),
        no_proxy: no_proxy.list(exclusion),
    }
}

fn proxy_url(text: &str) -> Result<String, Fault> {
    let fault = |cause: &str| {
        let remedy = "write http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, with any punctuation in the \
                      password percent-encoded";
        Fault::new(cause, remedy)
    };
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    if rest.contains("://") {
        return Err(fault("has its scheme twice"));
    }
    let scheme = syntax::choice(scheme, &["http", "https"]).map_err(|_| fault("is not an HTTP proxy"))?;
    let text = format!("{scheme}://{rest}");
    // What Go accepts, which is less than the url crate does: containerd drops a proxy it cannot read.
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._~:/@[]!$&'()*+,;=%".contains(c);
    let is_escape =
        |after: &str| after.get(..2).is_some_and(|code| code.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let is_clean = text.chars().all(is_allowed)
        && text.split('%').skip(1).all(is_escape)
        && !rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(['[', ']']));
    match Url::parse(&text) {
        Ok(url) if is_clean && url.path() == "/" && !rest.starts_with('/') => Ok(text),
        _ => Err(fault("is not a proxy's URL")),
    }
}

fn exclusion(text: &str) -> Result<String, Fault> {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/*[]".contains(c)) && !text.contains("://") {
        return Ok(text.to_ascii_lowercase());
    }
    Err(Fault::new(
        "is not a host, domain or range",
        "write one such as registry.example, .example or 10.0.0.0/8",
    ))
}
