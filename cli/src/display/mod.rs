//! Results as people read them.

pub mod report;
pub mod yaml;
