use std::path::PathBuf;

use saltern_agent::{
    facts,
    home::{Document, Home, Kept},
    preflight,
};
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

    /// Listens where the node's servers will, for the master to try.
    fn listen(&self, _expected: &Expectation) -> preflight::Listeners {
        preflight::Listeners::default()
    }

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

impl ThisHost {
    /// From then on, what is in saltern's places may be saltern's.
    fn has_plan(&self) -> bool {
        self.agent_home().0.join(Kept::FILE).exists()
    }
}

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
        preflight::check(expected, self.has_plan())
    }

    fn listen(&self, expected: &Expectation) -> preflight::Listeners {
        if self.has_plan() { preflight::Listeners::default() } else { preflight::Listeners::open(expected) }
    }

    fn install_binary(&self, operator: &impl Operator) -> Result<bool> {
        install::binary(operator)
    }

    fn start(&self, service: Service, restart: bool) -> Result<()> {
        service.start(self, restart)
    }
}
