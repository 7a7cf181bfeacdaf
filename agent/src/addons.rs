//! What `saltern-addons` puts on a host, for it and for `saltern reset`.

use crate::netlink::tables::{TableFamily, TableName};

pub const RUN: &str = "/run/saltern-addons";
pub const STATE: &str = "/var/lib/saltern-addons";
pub const POLICY_TABLES: [TableName; 2] =
    [TableName(TableFamily::Bridge, "saltern-policy"), TableName(TableFamily::Inet, "saltern-policy")];
