//! The state language: Jinja and SLS, compiled to a plan.
//!
//! A [`Compiler`] renders a node's top file and the SLS files that it lists (`jinja`), reads them
//! as YAML (`data`), and turns their declarations into states with edges between them (`sls`).
//! Apart from [`Tree::load`], nothing here touches the machine.

mod compiler;
mod data;
mod dot;
mod error;
mod files;
mod grains;
mod inquiry;
mod jinja;
mod layout;
mod lint;
mod pillar;
mod room;
mod sls;
pub mod stack;
mod target;
mod top;
mod tree;
mod trusted;

pub use compiler::{Compiler, Node, Sources};
pub use data::{block_yaml as to_yaml, merge_serialized, parse_argument, parse_manifest};
pub use dot::dot;
pub use error::Error;
pub use grains::grains;
pub use inquiry::Inquiry;
pub use lint::{Finding, Linter, Severity};
pub use pillar::Pillar;
pub use target::{Subject, Target};
pub use tree::Tree;
pub use trusted::trusted_part;
