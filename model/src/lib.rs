//! The vocabulary that every part of saltern shares, free of I/O.

pub mod action;
pub mod bundle;
mod capped;
mod component;
mod digest;
mod disclosure;
mod facts;
pub mod glob;
pub mod graph;
mod handover;
pub mod job;
mod name;
mod net;
pub mod paths;
mod peers;
pub mod plan;
mod preflight;
pub mod question;
mod range;
pub mod releases;
pub mod report;
mod secret;
mod suggest;
mod version;
pub mod volumes;

pub use capped::{Capped, TAR_HEADERS};
pub use component::{Component, Probes};
pub use digest::{Digest, Hasher, Tally};
pub use facts::{Address, Facts, Interface, Os};
pub use handover::Handover;
pub use name::{NodeName, Role, Roles};
pub use net::{Cni, Family, ports};
pub use peers::{Peer, Peers};
pub use plan::{Generation, Plan, State};
pub use preflight::Expectation;
pub use range::AddressRange;
pub use report::{Changes, Outcome, Report, StateResult};
pub use secret::{MASK, Redactor, Secret};
pub use suggest::closest;
pub use version::Version;

/// Text that is not what it was meant to be. The message gives the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Serialises a type as its `Display` text and reads it back through `FromStr`.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
