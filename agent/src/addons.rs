//! What `saltern-addons` puts on a host, for it and for `saltern reset`.

use std::path::{Path, PathBuf};

use saltern_model::volumes::NAME_PREFIX;

use crate::{
    disk::entries,
    facts::read,
    netlink::tables::{TableFamily, TableName},
};

pub const RUN: &str = "/run/saltern-addons";
pub const STATE: &str = "/var/lib/saltern-addons";
pub const POLICY_TABLES: [TableName; 2] =
    [TableName(TableFamily::Bridge, "saltern-policy"), TableName(TableFamily::Inet, "saltern-policy")];

/// In [`STATE`]: each directory that local volumes have been made in, a line each.
pub const VOLUME_ROOTS: &str = "volume-directories";

/// The directories of all local volumes on this host, wherever the config puts new ones.
pub fn volumes() -> Vec<PathBuf> {
    let roots = read(Path::new(STATE).join(VOLUME_ROOTS));
    let is_volume = |path: &PathBuf| {
        path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(NAME_PREFIX.as_bytes()))
    };
    roots.lines().flat_map(entries).filter(is_volume).collect()
}
