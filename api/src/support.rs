//! What a support archive is asked for, and made of.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inquiry {
    pub target: String,
    pub since_seconds: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    File {
        path: String,
        text: String,
    },
    /// A node's part, with the reason.
    Missing(String),
    End,
}
