//! `swap.off`

use std::path::{Path, PathBuf};

use saltern_model::{Changes, action::cluster::SwapOff};

use super::{
    Resource,
    file::{
        lines::editing,
        whole::{delete, read_or_empty, record_lines, rewrite, write},
    },
};
use crate::{
    error::{Context, Result},
    facts::read,
    host::{Host, WriteAccess},
    tool,
};

const FSTAB: &str = "/etc/fstab";
const MARK: &[u8] = b"#saltern-swap# ";
const UNITS: &str = "/etc/systemd/system";
/// Services that call `swapon` themselves.
const SERVICES: [&str; 5] = ["zramswap", "zram-config", "zram-swap", "dphys-swapfile", "swapspace"];
/// `/` always exists, so systemd skips the unit, and does not count that as a failure.
const NEVER: &str = "# Managed by saltern.\n[Unit]\nConditionPathExists=!/\n";

impl Resource for SwapOff {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let mut changes = Changes::new();
        let active = active(&read("/proc/swaps"));
        if !active.is_empty() {
            changes.insert("swapoff".into(), active.into());
        }
        let fstab = read_or_empty(Path::new(FSTAB))?;
        record_lines(&mut changes, FSTAB, &fstab, &without_swap(&fstab));
        changes.extend(missing_drop_ins().map(|path| (path.display().to_string(), "written".into())));
        Ok(changes)
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        missing_drop_ins().try_for_each(|path| write(writer, &path, NEVER))?;
        let edited = edit_fstab(without_swap, &mut Changes::new())?;
        if edited || found.contains_key("swapoff") {
            reload()?;
            tool::run("swapoff", ["--all"])
                .context("turn swap off, which needs free memory for all that it holds")?;
        }
        Ok(found)
    }

    fn remove(&self, _: &Host, _: &WriteAccess) -> Result<Changes> {
        let mut changes = Changes::new();
        for path in units().map(|unit| drop_in(&unit)) {
            delete(&path, &mut changes)?;
            // It stays if the operator has drop-ins there too.
            let _ = path.parent().map(std::fs::remove_dir);
        }
        if edit_fstab(with_swap, &mut changes)? {
            reload()?;
            // The configuration is as it was, even if a device that it names has gone since.
            let outcome =
                tool::run("swapon", ["--all"]).map_or_else(|error| error.to_string(), |_| "done".into());
            changes.insert("swapon".into(), outcome.into());
        }
        Ok(changes)
    }
}

/// Drop-ins for `swap` apply to every swap unit: those of fstab, of GPT partitions and of zram-generator.
fn units() -> impl Iterator<Item = String> {
    ["swap".into()].into_iter().chain(SERVICES.map(|name| format!("{name}.service")))
}

fn drop_in(unit: &str) -> PathBuf {
    format!("{UNITS}/{unit}.d/saltern.conf").into()
}

fn missing_drop_ins() -> impl Iterator<Item = PathBuf> {
    let folders = [UNITS, "/usr/lib/systemd/system", "/lib/systemd/system", "/run/systemd/generator.late"];
    units()
        .filter(move |unit| {
            unit == "swap" || folders.iter().any(|folder| Path::new(folder).join(unit).exists())
        })
        .map(|unit| drop_in(&unit))
        .filter(|path| read(path) != NEVER)
}

fn reload() -> Result<()> {
    tool::run("systemctl", ["daemon-reload"]).map(drop).context("have systemd read fstab again")
}

fn edit_fstab(edit: fn(&[u8]) -> Vec<u8>, changes: &mut Changes) -> Result<bool> {
    let _editing = editing();
    let old = read_or_empty(Path::new(FSTAB))?;
    let new = edit(&old);
    record_lines(changes, FSTAB, &old, &new);
    if new != old {
        rewrite(Path::new(FSTAB), &new)?;
    }
    Ok(new != old)
}

fn active(swaps: &str) -> Vec<String> {
    swaps.lines().skip(1).filter_map(|line| line.split_whitespace().next()).map(String::from).collect()
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

fn without_swap(fstab: &[u8]) -> Vec<u8> {
    let is_swap = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        !line.trim_start().starts_with('#') && line.split_whitespace().nth(2) == Some("swap")
    };
    lines(fstab).flat_map(|line| [if is_swap(line) { MARK } else { b"" }, line].concat()).collect()
}

fn with_swap(fstab: &[u8]) -> Vec<u8> {
    lines(fstab).flat_map(|line| line.strip_prefix(MARK).unwrap_or(line)).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fstab_loses_only_its_swap_and_gets_it_back_byte_for_byte() {
        let fstab =
            b"/dev/a /swap ext4 defaults # \xff\n# /old none swap sw\n\t/swap.img\tnone\tswap\tsw 0 0";
        let edited = without_swap(fstab);
        assert!(edited.ends_with(b"\n# /old none swap sw\n#saltern-swap# \t/swap.img\tnone\tswap\tsw 0 0"));
        assert!(edited.starts_with(b"/dev/a"));
        assert_eq!(without_swap(&edited), edited);
        assert_eq!(with_swap(&edited), fstab);
    }

    #[test]
    fn the_heading_of_the_kernels_list_is_not_a_device() {
        assert!(active("Filename\tType\tSize\n").is_empty());
        assert_eq!(active("Filename\tType\n/dev/zram0  partition\t8\n"), ["/dev/zram0"]);
    }
}
