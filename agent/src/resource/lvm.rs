//! `lvm.*`. Nothing that holds data is wiped or shrunk without `force`.

use std::path::Path;

use saltern_model::{
    Changes,
    action::{
        Options, Text,
        storage::{LogicalVolume, PhysicalVolume, VolumeGroup},
    },
};
use serde_json::Value;

use super::{Resource, change, word::word};
use crate::{
    error::{Failure, Result},
    host::{Host, WriteAccess},
    process::Tools,
};

pub enum Goal {
    Physical(PhysicalVolume),
    NoPhysical(String),
    Group(VolumeGroup),
    NoGroup(String),
    Logical(LogicalVolume),
    NoLogical(LogicalVolume),
}

pub struct Volumes<'a>(pub Goal, pub &'a Tools);

/// The options that Salt passes on to each program, as here. It passes over any other.
const OF_PVCREATE: &str = "metadatasize dataalignment dataalignmentoffset pvmetadatacopies metadatacopies \
    metadataignore restorefile norestorefile labelsector setphysicalvolumesize";
const OF_VGCREATE: &str = "addtag alloc autobackup clustered maxlogicalvolumes maxphysicalvolumes metadatatype \
    vgmetadatacopies metadatacopies physicalextentsize zero";
const OF_LVCREATE: &str = "activate chunksize contiguous discards stripes stripesize minor persistent mirrors \
    nosync noudevsync monitor ignoremonitoring permission poolmetadatasize readahead regionsize type \
    virtualsize zero thin";
const WITHOUT_VALUE: [&str; 5] = ["norestorefile", "nosync", "noudevsync", "ignoremonitoring", "thin"];

fn is_among(name: &str, known: &str) -> bool {
    known.split_whitespace().any(|option| option == name)
}

/// Without `force`, every question of LVM's is answered with no.
fn call(words: &[&str], options: &Options, known: &str, force: bool) -> Vec<String> {
    let option = |(name, value): &(String, Value)| match value {
        Value::Bool(is_set) if WITHOUT_VALUE.contains(&&**name) => is_set.then(|| format!("--{name}")),
        Value::Bool(is_set) => Some(format!("--{name}={}", if *is_set { 'y' } else { 'n' })),
        value => Text::of(value.clone()).map(|value| format!("--{name}={value}")),
    };
    let options = options.0.iter().filter(|(name, _)| is_among(name, known)).filter_map(option);
    words.iter().map(ToString::to_string).chain(options).chain(force.then(|| "--yes".into())).collect()
}

fn is_forced(options: &Options) -> bool {
    options.0.iter().any(|(name, value)| name == "force" && *value == true)
}

/// A size as LVM reads it: in MiB unless a letter follows.
fn bytes(size: &str) -> Result<u64> {
    let (number, unit) = size.split_at(size.find(char::is_alphabetic).unwrap_or(size.len()));
    let shift = match unit.to_lowercase().chars().next().unwrap_or('m') {
        's' => Some(9),
        letter => "bkmgtp".find(letter).map(|power| 10 * power),
    };
    let size =
        number.trim().parse::<f64>().ok().zip(shift).map(|(number, shift)| number * (1u64 << shift) as f64);
    size.map(|size| size as u64)
        .ok_or_else(|| Failure::Failed("size must be a number and a unit, such as 10G".into()))
}

impl Volumes<'_> {
    /// The fields of one thing's line in a report, if there is such a thing.
    fn report(&self, verb: &str, fields: &str, name: &str) -> Result<Option<Vec<String>>> {
        let query = [verb, "--noheadings", "--nosuffix", "--units=b", "-o", fields, word("a name", name)?];
        let output = self.1.ask("lvm", query)?;
        Ok((output.code == 0).then(|| output.stdout.split_whitespace().map(String::from).collect()))
    }

    /// The arguments of `lvm` for what is due.
    fn due(&self) -> Result<Option<Vec<String>>> {
        let plain = |words: &[&str]| call(words, &Options::default(), "", false);
        Ok(match &self.0 {
            Goal::Physical(PhysicalVolume { name, options }) => match self.report("pvs", "pv_name", name)? {
                Some(_) => None,
                None if !Path::new(name).exists() => {
                    return Err(Failure::Missing(format!("there is no device {name}")));
                }
                None => Some(call(&["pvcreate", name], options, OF_PVCREATE, is_forced(options))),
            },
            Goal::NoPhysical(name) => {
                self.report("pvs", "pv_name", name)?.map(|_| plain(&["pvremove", name]))
            }
            Goal::Group(group) => self.for_group(group)?,
            Goal::NoGroup(name) => {
                self.report("vgs", "vg_name", name)?.map(|_| plain(&["vgremove", "--force", name]))
            }
            Goal::Logical(volume) => self.for_volume(volume)?,
            Goal::NoLogical(LogicalVolume { name, vgname, .. }) => {
                let path = format!("{}/{}", word("vgname", vgname)?, word("name", name)?);
                self.report("lvs", "lv_name", &path)?.map(|_| plain(&["lvremove", "--force", &path]))
            }
        })
    }

    fn for_group(&self, VolumeGroup { name, devices, options }: &VolumeGroup) -> Result<Option<Vec<String>>> {
        let mut lacking = Vec::new();
        for device in devices.iter().flat_map(|devices| devices.split(',')).map(str::trim) {
            match self.report("pvs", "vg_name", device)?.unwrap_or_default().first() {
                Some(group) if group == name => {}
                Some(group) => {
                    return Err(Failure::Failed(format!("{device} is part of {group}: take it out first")));
                }
                None => lacking.push(device),
            }
        }
        let exists = self.report("vgs", "vg_name", name)?.is_some();
        let (verb, known) = if exists { ("vgextend", "") } else { ("vgcreate", OF_VGCREATE) };
        let words = [&[verb, name], &lacking[..]].concat();
        Ok((!exists || !lacking.is_empty()).then(|| call(&words, options, known, is_forced(options))))
    }

    fn for_volume(&self, volume: &LogicalVolume) -> Result<Option<Vec<String>>> {
        let LogicalVolume { vgname, size, extents, snapshot, pv, force, options, .. } = volume;
        let name = word("name", snapshot.as_ref().unwrap_or(&volume.name))?;
        let group = word("vgname", vgname)?.split('/').next().unwrap_or_default();
        let amount = match (size, extents) {
            (Some(size), None) if volume.thinvolume => format!("--virtualsize={size}"),
            (Some(size), None) => format!("--size={size}"),
            (None, Some(extents)) => format!("--extents={extents}"),
            _ => String::new(),
        };
        let path = format!("{group}/{name}");
        let Some(found) = self.report("lvs", "lv_size,vg_extent_size", &path)? else {
            if amount.is_empty() {
                return Err(Failure::Failed("give size or extents, and not both".into()));
            }
            let origin = format!("{group}/{}", volume.name);
            let mut words =
                vec!["lvcreate", if volume.thinpool { "--thinpool" } else { "--name" }, name, &amount];
            words.extend(volume.thinvolume.then_some("--thin"));
            words.extend(if snapshot.is_some() { vec!["--snapshot", &origin] } else { vec![&**vgname] });
            words.extend(pv.iter().flat_map(|pv| pv.split_whitespace()));
            return Ok(Some(call(&words, options, OF_LVCREATE, *force)));
        };
        let number =
            |place: usize| found.get(place).and_then(|it| it.parse::<u64>().ok()).filter(|it| *it > 0);
        let (has, extent) = number(0)
            .zip(number(1))
            .ok_or_else(|| Failure::Failed(format!("lvs gives no size for {path}")))?;
        // A share, such as 100%FREE, counts only when the volume is made.
        let wanted = match (size, extents.as_ref().and_then(|extents| extents.parse::<u64>().ok())) {
            (Some(size), _) => bytes(size)?.next_multiple_of(extent),
            (None, Some(extents)) => extents.saturating_mul(extent),
            (None, None) => has,
        };
        if wanted < has && !force {
            return Err(Failure::Failed(format!("{path} is larger than that: add force: True to shrink it")));
        }
        let size = format!("--size={wanted}b");
        let mut words = vec!["lvresize", &size, &path];
        words.extend(
            [(volume.resizefs, "--resizefs"), (*force, "--force")].iter().filter(|it| it.0).map(|it| it.1),
        );
        Ok((wanted != has).then(|| call(&words, options, "", false)))
    }
}

impl Resource for Volumes<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(self.due()?.map(|call| change(&call[0], call[1..].join(" "))).unwrap_or_default())
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        self.due()?.map(|call| self.1.run("lvm", call)).transpose().map(|_| found)
    }

    fn note(&self, _: &Host) -> Option<String> {
        let (options, known) = match &self.0 {
            Goal::Physical(volume) => (&volume.options, OF_PVCREATE),
            Goal::Group(group) => (&group.options, OF_VGCREATE),
            Goal::Logical(volume) => (&volume.options, OF_LVCREATE),
            _ => return None,
        };
        let names = options.0.iter().map(|(name, _)| &**name);
        let unused: Vec<_> = names.filter(|name| *name != "force" && !is_among(name, known)).collect();
        (!unused.is_empty()).then(|| format!("it has no use for {}", unused.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::resource::{
        fixture::{Machine, state},
        tests::{fails, keeps_the_contract},
    };

    #[test]
    fn a_volume_is_made_and_grows_and_shrinks_only_by_force() {
        let machine = Machine::new();
        let lvm = r#"case $1 in
            lvs) cat size ;;
            lvcreate) echo "$*" >>calls; echo '104857600 4194304' >size ;;
            lvresize) echo "$*" >>calls; echo "$2 4194304" | tr -dc '0-9 ' >size ;;
            esac"#;
        machine.program("lvm", lvm);
        let volume = |size, force| {
            state(
                "lvm.lv_present",
                "data",
                json!({"vgname": "main", "size": size, "stripes": 2, "force": force}),
            )
        };
        keeps_the_contract(&machine, volume("99M", false));
        keeps_the_contract(&machine, volume("0.5G", false));
        fails(&machine, volume("100", false), "add force: True");
        keeps_the_contract(&machine, volume("100", true));
        let calls = "lvcreate --name data --size=99M main --stripes=2\nlvresize --size=536870912b main/data\n\
            lvresize --size=104857600b main/data --force\n";
        assert_eq!(machine.read("bin/calls").unwrap(), calls);
    }
}
