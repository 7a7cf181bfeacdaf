//! Results as people read them.

pub mod job;
pub mod plan;
pub mod progress;
pub mod report;
pub mod table;
