//! What the master does unasked, for as long as it serves.

pub mod backups;
pub mod checkpoints;
pub mod rejoin;
mod retention;
pub mod upkeep;
