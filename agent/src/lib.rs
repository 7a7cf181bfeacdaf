//! The agent: facts, the executor and every kind of resource.

pub mod host;
pub mod resource;
