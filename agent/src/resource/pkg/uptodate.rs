//! `pkg.uptodate`.

use saltern_model::{Changes, action::system::Uptodate};
use serde_json::json;

use super::manager::Manager;
use crate::{
    error::Result,
    host::{Host, WriteAccess},
    resource::{Resource, RunContext},
    sync::lock,
};

pub struct Upgrades<'a>(pub Uptodate, pub &'a RunContext);

impl Resource for Upgrades<'_> {
    fn prepare(&self, _: &WriteAccess) -> Result<()> {
        if self.0.refresh {
            let mut is_refreshed = lock(&self.1.packages);
            Manager::find(&self.1.tools)?.refresh()?;
            *is_refreshed = true;
        }
        Ok(())
    }

    fn observe(&self, _: &Host) -> Result<Changes> {
        let manager = Manager::find(&self.1.tools)?;
        let entry = |(name, new): (String, String)| {
            let old = manager.installed(&name)?.version.unwrap_or_default();
            Ok((name, json!({"old": old, "new": new})))
        };
        manager.upgrades(self.0.dist_upgrade)?.into_iter().map(entry).collect()
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        let _run_lock = lock(&self.1.packages);
        Manager::find(&self.1.tools)?.upgrade_all(self.0.dist_upgrade).map(|()| found)
    }
}
