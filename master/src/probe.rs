//! The outcome of a health check.

/// What the master learned by asking a server whether it is healthy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Probe {
    Healthy,
    /// It answered, and says that it cannot serve.
    Unhealthy(String),
    /// It did not answer. The fault may be the master's, or the network's.
    Unreachable(String),
}

impl Probe {
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Healthy => None,
            Self::Unhealthy(why) | Self::Unreachable(why) => Some(why),
        }
    }
}
