//! The commands. Each says what is to be done on one node: order, batches, gates and when to halt are the
//! planner's.

pub mod adopt;
pub mod backup;
pub mod certs;
pub mod cluster;
pub mod command;
mod common;
pub mod compare;
pub mod config;
pub mod consequences;
mod converge;
mod defaults;
pub mod defragment;
pub mod history;
pub mod images;
pub mod join;
mod lineage;
mod membership;
mod newcomer;
mod pods;
mod policies;
mod pool;
pub mod proposal;
pub mod reboot;
pub mod rejoin;
pub mod remove;
pub mod renumber;
pub mod repair;
pub mod restore;
pub mod roles;
pub mod rollout;
pub mod rotate;
mod services;
mod settings;
pub mod smoke;
pub mod some_states;
pub mod target;
pub mod upgrade;

pub use services::Services;
