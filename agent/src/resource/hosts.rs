//! `host.present`, `host.absent` and `host.only`.

use std::net::IpAddr;

use saltern_model::{
    Changes,
    action::system::{HostEntry, HostOnly},
};

use super::{Resource, change, file::lines};
use crate::{
    error::Result,
    host::{Host, WriteAccess},
    resource::word::word,
};

pub struct Hosts {
    pub entry: HostEntry,
    pub present: bool,
}

impl Hosts {
    /// A new name gets a line of its own, so that it never shares one that something else rewrites.
    fn edit(&self, lines: &mut Vec<String>, present: bool) {
        let HostEntry { name, ip, clean, comment, .. } = &self.entry;
        let mut lacking = if present { ip.to_vec() } else { Vec::new() };
        lines.retain_mut(|line| {
            let (entry, remark) = line.split_at(line.find('#').unwrap_or(line.len()));
            let mut words = entry.split_whitespace();
            let Some(address) = words.next().and_then(|word| word.parse::<IpAddr>().ok()) else {
                return true;
            };
            let (ours, others): (Vec<_>, Vec<_>) = words.partition(|word| word.eq_ignore_ascii_case(name));
            if ours.is_empty() {
                return true;
            }
            lacking.retain(|wanted| *wanted != address);
            let stays = if present { ip.contains(&address) || !clean } else { !ip.contains(&address) };
            let is_shared = !others.is_empty();
            if !stays {
                *line = format!("{address}\t{} {remark}", others.join(" ")).trim_end().into();
            }
            stays || is_shared
        });
        let remark = comment.as_ref().map(|comment| format!("\t# {comment}")).unwrap_or_default();
        lines.extend(lacking.iter().map(|address| format!("{address}\t{name}{remark}")));
    }

    fn changes(&self, is_changed: bool, present: bool) -> Changes {
        let addresses: Vec<_> = self.entry.ip.iter().map(IpAddr::to_string).collect();
        if is_changed {
            change(if present { "present" } else { "removed" }, addresses)
        } else {
            Changes::new()
        }
    }

    fn make(&self, writer: &WriteAccess, present: bool) -> Result<Changes> {
        Ok(self.changes(lines::edit(writer, &self.entry.config, |lines| self.edit(lines, present))?, present))
    }
}

impl Resource for Hosts {
    fn observe(&self, _: &Host) -> Result<Changes> {
        word("a host's name", &self.entry.name.replace('#', " "))?;
        lines::one_line("comment", self.entry.comment.as_deref().unwrap_or(""))?;
        let would_change = lines::would_change(&self.entry.config, |lines| self.edit(lines, self.present))?;
        Ok(self.changes(would_change, self.present))
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, _: Changes) -> Result<Changes> {
        self.make(writer, self.present)
    }

    fn remove(&self, _: &Host, writer: &WriteAccess) -> Result<Changes> {
        self.make(writer, false)
    }
}

/// An address has these names, on one line, and no others.
pub struct Only(pub HostOnly);

impl Only {
    fn names(&self) -> Vec<&str> {
        self.0.hostnames.iter().map(|name| &**name).collect()
    }

    fn edit(&self, lines: &mut Vec<String>) {
        let (address, names) = (self.0.name, self.names());
        let is_ours =
            |line: &str| line.split_whitespace().next().and_then(|word| word.parse().ok()) == Some(address);
        let entries = lines.iter().filter(|line| is_ours(line)).filter_map(|line| line.split('#').next());
        if !entries.flat_map(|entry| entry.split_whitespace().skip(1)).eq(names.iter().copied()) {
            lines::put(
                lines,
                is_ours,
                (!names.is_empty()).then(|| format!("{address}\t{}", names.join(" "))),
            );
        }
    }
}

impl Resource for Only {
    fn observe(&self, _: &Host) -> Result<Changes> {
        for name in self.names() {
            word("a host's name", &name.replace('#', " "))?;
        }
        let would_change = lines::would_change(&self.0.config, |lines| self.edit(lines))?;
        Ok(if would_change { change(self.0.name, self.names()) } else { Changes::new() })
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        lines::edit(writer, &self.0.config, |lines| self.edit(lines)).map(|_| found)
    }
}
