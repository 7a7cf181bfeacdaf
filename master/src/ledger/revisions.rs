//! The history of configs and their trees, and which of them is in force.

use std::sync::Arc;

use saltern_api::Revision;
use saltern_pillar::config::Config;

use super::{Ledger, Writer, revision_key};
use crate::{error::Result, store::Write};

impl Ledger {
    pub fn revision(&self, number: u64) -> Result<Option<Revision>> {
        self.store.read(&revision_key(number))
    }

    /// An empty one before bootstrap.
    pub fn revision_in_force(&self) -> Result<Revision> {
        let number = self.read().meta.config_in_force();
        Ok(self.revision(number)?.unwrap_or_default())
    }

    /// Oldest first.
    pub fn history(&self) -> Result<Vec<Revision>> {
        self.store.read_all("config/")
    }
}

impl Writer<'_> {
    /// Puts `new` in force, with `config` as read from its text. It gets a number unless it is the latest
    /// already. `installs` records in the same commit that its files are due in the config directory.
    pub fn adopt(&mut self, new: Revision, config: Arc<Config>, installs: bool) -> Result<()> {
        let is_same = |latest: &Revision| {
            latest.text == new.text
                && (latest.trees.is_none() || latest.trees == new.trees)
                && (new.commit.is_none() || latest.commit == new.commit)
        };
        let latest = self.ledger.revision(self.meta.revision)?;
        let revision = match latest.clone().filter(is_same) {
            Some(same) => Revision {
                trees: new.trees,
                contents: same.contents.or(new.contents),
                is_withdrawn: false,
                ..same
            },
            None => Revision { number: self.meta.revision + 1, adopted_at: saltern_wire::now(), ..new },
        };
        let writes = (latest.as_ref() != Some(&revision))
            .then(|| Write::put(revision_key(revision.number), &revision));
        self.update_meta_with(writes.into_iter().collect(), |meta| {
            (meta.revision, meta.fallback) = (revision.number, None);
            meta.is_installing |= installs;
        })?;
        self.change(|state| state.config = config);
        Ok(())
    }

    /// Puts an earlier revision back in force. The latest stays in the history.
    pub fn withdraw(&mut self, number: u64, config: Arc<Config>, installs: bool) -> Result<()> {
        let latest = self.ledger.revision(self.meta.revision)?.filter(|latest| latest.number != number);
        let marked =
            latest.map(|it| Write::put(revision_key(it.number), &Revision { is_withdrawn: true, ..it }));
        self.update_meta_with(marked.into_iter().collect(), |meta| {
            meta.fallback = Some(number).filter(|number| *number != meta.revision);
            meta.is_installing |= installs;
        })?;
        self.change(|state| state.config = config);
        Ok(())
    }
}
