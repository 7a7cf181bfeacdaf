//! The arguments of `lvm.*`.

use serde::{Deserialize, Deserializer};

use super::{List, Options, Text};

/// In each of these, `options` are the arguments that go to the program that makes the thing.
#[derive(Debug, Clone)]
pub struct PhysicalVolume {
    pub name: String,
    pub options: Options,
}

#[derive(Debug, Clone)]
pub struct VolumeGroup {
    pub name: String,
    pub devices: List<String>,
    pub options: Options,
}

#[derive(Debug, Clone)]
pub struct LogicalVolume {
    pub name: String,
    pub vgname: String,
    pub size: Option<Text>,
    pub extents: Option<Text>,
    /// The name of a snapshot to take of the volume.
    pub snapshot: Option<String>,
    pub pv: Option<String>,
    pub thinvolume: bool,
    pub thinpool: bool,
    /// It may shrink, and old signatures in a new one are wiped.
    pub force: bool,
    pub resizefs: bool,
    pub options: Options,
}

impl<'de> Deserialize<'de> for PhysicalVolume {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut options = Options::deserialize(deserializer)?;
        Ok(Self { name: options.read("name")?.unwrap_or_default(), options })
    }
}

impl<'de> Deserialize<'de> for VolumeGroup {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut options = Options::deserialize(deserializer)?;
        let name = options.read("name")?.unwrap_or_default();
        Ok(Self { name, devices: options.read("devices")?.unwrap_or_default(), options })
    }
}

impl<'de> Deserialize<'de> for LogicalVolume {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut options = Options::deserialize(deserializer)?;
        Ok(Self {
            name: options.read("name")?.unwrap_or_default(),
            vgname: options.read("vgname")?.unwrap_or_default(),
            size: options.read("size")?,
            extents: options.read("extents")?,
            snapshot: options.read("snapshot")?,
            pv: options.read("pv")?,
            thinvolume: options.read("thinvolume")?.unwrap_or_default(),
            thinpool: options.take("thinpool").is_some_and(|given| given != false),
            force: options.read("force")?.unwrap_or_default(),
            resizefs: options.read("resizefs")?.unwrap_or_default(),
            options,
        })
    }
}
