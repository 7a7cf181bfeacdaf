//! What the master does unasked, for as long as it serves.

pub mod backups;
pub mod checkpoints;
pub mod drift;
pub mod images;
pub mod refresh;
pub mod rejoin;
pub mod renewal;
mod retention;
mod retry;
pub mod test_pods;
pub mod uploads;
pub mod witnesses;
