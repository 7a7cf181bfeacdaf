//! What the binary makes of an operator's files.

mod limits;
mod own_states;
