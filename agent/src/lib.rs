//! The agent: facts, the executor and every kind of resource.

pub mod blobs;
pub mod cancel;
pub mod daemon;
mod departures;
pub mod disk;
pub mod displaced;
pub mod enroll;
pub mod error;
pub mod executor;
pub mod facts;
pub mod guard;
pub mod home;
pub mod host;
pub mod netlink;
pub mod node;
pub mod preflight;
pub mod process;
pub mod proxy;
pub mod reset;
pub mod resource;
pub mod settings;
pub mod supplier;
pub mod support;
mod sync;
mod tool;
pub mod vip;
mod wait;
