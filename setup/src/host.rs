use std::path::PathBuf;

use saltern_agent::{facts, home::Home, preflight};
use saltern_model::{Expectation, Facts};

use crate::{
    Operator, Result,
    install::{self, Service},
    paths,
};

/// The machine that is set up. The crash tests give one that is a folder.
pub trait Host {
    /// Where one of [`paths`] is.
    fn path(&self, path: &str) -> PathBuf;

    fn facts(&self) -> Facts;

    /// Fails unless this process may change the host.
    fn require_root(&self) -> Result<()>;

    fn preflight(&self, expected: &Expectation) -> Vec<preflight::Finding>;

    /// Puts this program where the units expect it, and says whether that changed it.
    fn install_binary(&self, operator: &impl Operator) -> Result<bool>;

    /// Returns once the service is ready. One that runs is left alone, unless `restart`.
    fn start(&self, service: Service, restart: bool) -> Result<()>;

    fn agent_home(&self) -> Home {
        Home(self.path(paths::AGENT_STATE))
    }

    fn has_store(&self) -> bool {
        saltern_master::store_path(&self.path(paths::MASTER_STATE)).exists()
    }
}

/// The machine that this process runs on.
pub struct ThisHost;

impl Host for ThisHost {
    fn path(&self, path: &str) -> PathBuf {
        path.into()
    }

    fn facts(&self) -> Facts {
        facts::gather()
    }

    fn require_root(&self) -> Result<()> {
        install::require_root()
    }

    fn preflight(&self, expected: &Expectation) -> Vec<preflight::Finding> {
        preflight::check(expected)
    }

    fn install_binary(&self, operator: &impl Operator) -> Result<bool> {
        install::binary(operator)
    }

    fn start(&self, service: Service, restart: bool) -> Result<()> {
        service.start(self, restart)
    }
}
