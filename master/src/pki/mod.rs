//! What the master issues with its keys: certificates for nodes and people, and join tokens.

pub mod expiries;
pub mod leaves;
pub mod operators;
#[cfg(test)]
mod tests;
pub mod tokens;
pub mod visitor;
