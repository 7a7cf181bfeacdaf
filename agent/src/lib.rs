//! The agent: facts, the executor and every kind of resource.

pub mod blobs;
pub mod executor;
pub mod facts;
pub mod host;
pub mod netlink;
pub mod preflight;
pub mod proxy;
pub mod reset;
pub mod resource;
mod tool;
pub mod vip;
