//! Where saltern's own files are.

pub use saltern_model::paths::*;

pub fn agent_home() -> saltern_agent::home::Home {
    saltern_agent::home::Home(AGENT_STATE.into())
}
