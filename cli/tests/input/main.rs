//! What the binary makes of an operator's files.

mod limits;
mod lint;
mod own_states;
