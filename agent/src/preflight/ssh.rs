//! SSH as the firewall sees it: the ports to guard, and the operator who must not be shut out.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    path::Path,
};

use ipnet::IpNet;

use super::processes::Process;
use crate::{disk::entries, facts::read};

/// The client of the SSH session that this command runs in, if `allowed` would refuse it next time.
/// `allowed` should include what the firewall always lets in: the nodes and the pods.
pub fn locked_out(allowed: &[IpNet]) -> Option<IpAddr> {
    // sudo and su drop the variable, but the login shell above them still has it.
    let inherited = |process: Process| {
        let environment = read(format!("/proc/{}/environ", process.id));
        environment.split('\0').find_map(|entry| entry.strip_prefix("SSH_CONNECTION=").map(String::from))
    };
    refused(&Process::lineage().find_map(inherited)?, allowed)
}

fn refused(connection: &str, allowed: &[IpNet]) -> Option<IpAddr> {
    let client = connection.split([' ', '%']).next()?.parse::<IpAddr>().ok()?.to_canonical();
    (!client.is_loopback() && !allowed.iter().any(|range| range.contains(&client))).then_some(client)
}

/// 22, and every port that sshd or its socket unit is configured for.
pub fn ports() -> BTreeSet<u16> {
    let mut ports = BTreeSet::from([22]);
    for file in
        ["ssh/sshd_config", "systemd/system/ssh.socket.d/*.conf", "systemd/system/sshd.socket.d/*.conf"]
    {
        collect(&Path::new("/etc").join(file), 0, &mut ports);
    }
    ports
}

/// Reads the files that `pattern` names. It may have one `*`, in its last part.
fn collect(pattern: &Path, depth: u8, ports: &mut BTreeSet<u16>) {
    let (Some(folder), Some(name), 0..4) = (pattern.parent(), pattern.file_name(), depth) else { return };
    let files = match name.to_string_lossy().split_once('*') {
        Some((start, end)) => {
            let fits = |name: &str| name.starts_with(start) && name.ends_with(end);
            entries(folder)
                .into_iter()
                .filter(|path| path.file_name().is_some_and(|name| fits(&name.to_string_lossy())))
                .collect()
        }
        None => vec![pattern.to_path_buf()],
    };
    for line in files.iter().map(read).collect::<Vec<_>>().join("\n").lines() {
        let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
        match words.next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "include" => words.for_each(|file| collect(&Path::new("/etc/ssh").join(file), depth + 1, ports)),
            "port" | "listenaddress" | "listenstream" => ports.extend(words.next().and_then(port)),
            _ => {}
        }
    }
}

/// From `2222`, `host:2222` or `[::]:2222`; a bare address has none.
fn port(word: &str) -> Option<u16> {
    let after_host = || word.split_once(':')?.1.parse().ok();
    word.parse().ok().or_else(|| Some(word.parse::<SocketAddr>().ok()?.port())).or_else(after_host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_client_outside_every_range_is_locked_out() {
        let allowed = ["198.51.100.0/24".parse().unwrap()];
        for inside in ["198.51.100.7 50000 192.0.2.1 22", "::ffff:198.51.100.7 1 ::1 22", "::1 1 ::1 22", ""]
        {
            assert_eq!(refused(inside, &allowed), None, "{inside}");
        }
        assert_eq!(refused("203.0.113.9 50000 192.0.2.1 22", &allowed), "203.0.113.9".parse().ok());
        assert_eq!(refused("fe80::9%eth0 50000 fe80::1%eth0 22", &allowed), "fe80::9".parse().ok());
    }

    #[test]
    fn ports_are_found_in_every_spelling_and_through_includes() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
        write(
            "main",
            &format!("#Port 1\nInclude {0}/*.conf {0}/main\n port=2201\n", folder.path().display()),
        );
        write("a.conf", "ListenAddress [::]:2202\nListenAddress 2001:db8::22\nListenAddress gate:2203\r\n");
        write("b.conf.old", "Port 2204\n");
        let mut ports = BTreeSet::new();
        collect(&folder.path().join("main"), 0, &mut ports);
        assert_eq!(ports, [2201, 2202, 2203].into());
    }
}
