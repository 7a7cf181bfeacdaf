//! What runs on a host before it has a master or an agent.
//!
//! [`bootstrap`], [`join`], [`adopt`], [`restore`] and [`reset`] each read from top to bottom. Each step looks
//! before it acts, so a command that was cut short is finished by running it again. They reach the
//! machine through a [`Host`], and whoever typed the command through an [`Operator`].

mod admin;
pub mod adopt;
pub mod bootstrap;
pub mod bundle;
pub mod config;
mod error;
mod host;
pub mod install;
pub mod join;
mod operator;
pub mod paths;
pub mod preflight;
pub mod remote;
pub mod reset;
pub mod restore;
pub mod s3;

pub use error::{Error, Result};
pub use host::{Host, ThisHost};
pub use operator::Operator;
