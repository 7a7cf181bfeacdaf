//! The mark of a machine that was removed from its cluster, or replaced.

use saltern_wire::now;
use serde::{Deserialize, Serialize};

use crate::{
    error::Result,
    home::{Document, Home},
};

#[derive(Serialize, Deserialize)]
struct Removed {
    at: i64,
}

impl Document for Removed {
    const FILE: &str = "removed.json";
    const REMEDY: &str = "run `saltern reset`";
}

pub const REMOVED: &str = "this machine was removed from the cluster, or replaced, and has deleted its key: \
                           run `saltern reset` on it, then join it again";

pub fn is_removed(home: &Home) -> bool {
    home.0.join(Removed::FILE).exists()
}

pub fn mark(home: &Home) -> Result<()> {
    home.write(&Removed { at: now() })
}
