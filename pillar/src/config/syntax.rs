//! The forms of single values: names, addresses, paths, versions and durations.

use std::{net::IpAddr, ops::RangeInclusive, time::Duration};

use ipnet::IpNet;
use saltern_model::{AddressRange, closest};

use super::Fault;
use crate::subnet;

const OLDEST_MINOR: u32 = 33;

pub fn choice(text: &str, choices: &[&'static str]) -> Result<&'static str, Fault> {
    choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text)).ok_or_else(|| {
        let remedy = match closest(text, choices.iter().copied()) {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("choose from {}", choices.join(", ")),
        };
        Fault::new("is not known here", remedy)
    })
}

/// At most 63 letters, digits and `inner` characters, with none of those at either end.
pub fn is_word(text: &str, inner: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.trim_matches(|c| inner.contains(c)) == text
        && text.chars().all(|c| c.is_ascii_alphanumeric() || inner.contains(c))
}

/// In lower case and without a final dot.
pub fn dns_name(text: &str) -> Result<String, Fault> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    if name.len() <= 253 && name.split('.').all(|label| is_word(label, "-")) {
        return Ok(name);
    }
    Err(Fault::new("is not a DNS name", "use letters, digits, hyphens and dots, with no scheme or port"))
}

/// A host's address, also as `ip addr` shows it or in a URL's brackets.
pub fn address(text: &str) -> Result<IpAddr, Fault> {
    let pasted = subnet::cidr(text).ok();
    if pasted.is_some_and(|net| net == net.trunc() && net.prefix_len() < net.max_prefix_len() - 1) {
        return Err(Fault::new("is a network", "give one host's address in it"));
    }
    let address = pasted.map(|net| net.addr()).or_else(|| text.trim_matches(['[', ']']).parse().ok());
    let address: IpAddr = address.ok_or_else(|| {
        Fault::new(
            "is not an IP address",
            "write one such as 192.0.2.11 or 2001:db8::11, with no leading zeros",
        )
    })?;
    match reserved(IpNet::from(address)) {
        Some(kind) => Err(Fault::new(format!("is {kind}"), "use an address that other hosts can reach")),
        None => Ok(address),
    }
}

/// The kind of special addresses that a range touches, if it does.
pub fn reserved(range: impl Into<AddressRange>) -> Option<&'static str> {
    let range = range.into();
    let special = [
        ("127.0.0.0/8", "loopback"),
        ("::1/128", "loopback"),
        ("169.254.0.0/16", "link-local"),
        ("fe80::/10", "link-local"),
        ("224.0.0.0/4", "multicast"),
        ("ff00::/8", "multicast"),
        ("0.0.0.0/8", "reserved"),
        ("255.255.255.255/32", "reserved"),
        ("::/128", "reserved"),
        ("::ffff:0:0/96", "IPv4-mapped"),
    ];
    let touches = |special: &str| special.parse::<IpNet>().is_ok_and(|special| range.overlaps(special));
    special.into_iter().find(|(range, _)| touches(range)).map(|(_, kind)| kind)
}

/// `1.34.3`, or `1.34` for any of its patch releases.
pub fn version(text: &str) -> Result<String, Fault> {
    let bare = text.strip_prefix(['v', 'V']).unwrap_or(text);
    let number = |part: &str| part.parse::<u32>().ok().filter(|number| number.to_string() == part);
    match bare.split('.').map(number).collect::<Option<Vec<_>>>().as_deref() {
        Some([1, minor] | [1, minor, _]) if *minor >= OLDEST_MINOR => Ok(bare.into()),
        Some([1, _] | [1, _, _]) => {
            Err(Fault::new("is too old", format!("use Kubernetes 1.{OLDEST_MINOR} or later")))
        }
        _ => Err(Fault::new(
            "is not a Kubernetes version",
            "write one such as 1.34.3, or leave it out to take the bundle's",
        )),
    }
}

pub fn duration(text: &str, range: RangeInclusive<Duration>) -> Result<Duration, Fault> {
    // Left as typed first: to humantime, `M` is a month.
    let duration =
        humantime::parse_duration(text).or_else(|_| humantime::parse_duration(&text.to_lowercase()));
    let duration =
        duration.map_err(|_| Fault::new("is not a duration", "add a unit, as in 30s, 10m, 12h or 90d"))?;
    if range.contains(&duration) {
        return Ok(Duration::from_secs(duration.as_secs()));
    }
    let (least, most) = (show_duration(*range.start()), show_duration(*range.end()));
    Err(Fault::new("is out of range", format!("choose from {least} to {most}")))
}

pub fn show_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let mut units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')].into_iter();
    let (size, unit) = units.find(|(size, _)| seconds.is_multiple_of(*size)).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

pub fn is_file_name(text: &str) -> bool {
    (1..=255).contains(&text.len())
        && !matches!(text, "." | "..")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// A directory that saltern may own, and move aside on a reset.
pub fn data_dir(text: &str) -> Result<String, Fault> {
    const SHARED: [&str; 12] = [
        "/",
        "/home",
        "/media",
        "/mnt",
        "/opt",
        "/root",
        "/srv",
        "/usr",
        "/usr/local",
        "/var",
        "/var/lib",
        "/var/log",
    ];
    const SYSTEM: [&str; 14] = [
        "/bin",
        "/boot",
        "/dev",
        "/etc",
        "/lib",
        "/proc",
        "/run",
        "/sbin",
        "/sys",
        "/tmp",
        "/usr/bin",
        "/usr/lib",
        "/var/run",
        "/var/lib/saltern",
    ];
    let parts: Vec<_> = text.split('/').filter(|part| !part.is_empty()).collect();
    if !text.starts_with('/') || !parts.iter().all(|part| is_file_name(part)) {
        return Err(Fault::new(
            "is not a plain absolute path",
            "start with /, and use only letters, digits, dots, hyphens and underscores, with no ..",
        ));
    }
    let path = format!("/{}", parts.join("/"));
    if SHARED.contains(&path.as_str())
        || SYSTEM.iter().any(|dir| std::path::Path::new(&path).starts_with(dir))
    {
        return Err(Fault::new(
            "is used by the system",
            "give it a directory of its own, such as one under /data",
        ));
    }
    Ok(path)
}

pub fn label_key(text: &str) -> Result<String, Fault> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    if is_word(name, "-_.") && prefix.is_none_or(|prefix| dns_name(prefix).is_ok_and(|clean| clean == prefix))
    {
        return Ok(text.into());
    }
    Err(Fault::new(
        "is not a valid key",
        "write NAME or DOMAIN/NAME: a domain in lower case, and a name of at most 63 letters, digits, \
         hyphens, underscores and dots that begins and ends with a letter or digit",
    ))
}

pub fn label_value(text: &str) -> Result<String, Fault> {
    if text.is_empty() || is_word(text, "-_.") {
        return Ok(text.into());
    }
    Err(Fault::new(
        "is not a valid value",
        "use at most 63 letters, digits, hyphens, underscores and dots, and begin and end with a letter or digit",
    ))
}
