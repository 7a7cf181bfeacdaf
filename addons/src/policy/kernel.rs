//! Keeps a ruleset in the kernel.

use std::time::{Duration, Instant};

use saltern_agent::{
    addons::POLICY_TABLES,
    netlink::{nft, tables::Tables},
};

use super::ruleset::Ruleset;
use crate::{
    error::{Context, Result},
    files,
};

const COPY: &str = "policy.json";
/// A single rule that someone has edited shows in no handle, so the rules are written again this often.
const REWRITE_EVERY: Duration = Duration::from_secs(300);

pub struct Kernel {
    tables: Tables,
    loaded: Ruleset,
    /// Of the tables, when they were last written.
    handles: Vec<Option<u64>>,
    generation: u64,
    written: Instant,
}

impl Kernel {
    /// Goes on with the rules that an earlier process had since the boot, or else with `first`.
    pub fn open(first: impl FnOnce() -> Result<Ruleset>) -> Result<Self> {
        let (loaded, handles) = match files::recall(COPY) {
            Some(copy) => copy,
            None => (first()?, Vec::new()),
        };
        let tables = Tables::open().context("follow nftables")?;
        let mut kernel = Self { tables, loaded, handles, generation: 0, written: Instant::now() };
        kernel.write(kernel.loaded.clone()).map(|()| kernel)
    }

    pub fn load(&mut self, rules: Ruleset) -> Result<()> {
        if rules == self.loaded { Ok(()) } else { self.write(rules) }
    }

    /// While nothing changes, it costs one system call.
    pub fn repair(&mut self) -> Result<()> {
        let generation = self.tables.generation().context("ask nftables")?;
        let is_lost = generation != self.generation && self.handles()? != self.handles;
        if is_lost {
            tracing::warn!("something removed the rules of NetworkPolicy: putting them back");
        }
        if is_lost || self.written.elapsed() > REWRITE_EVERY {
            self.write(self.loaded.clone())?;
        }
        self.generation = generation;
        Ok(())
    }

    fn write(&mut self, rules: Ruleset) -> Result<()> {
        let is_intact = self.handles()? == self.handles;
        if !is_intact || nft::load(&rules.script(Some(&self.loaded))).is_err() {
            nft::load(&rules.script(None)).context("load the rules of NetworkPolicy")?;
        }
        (self.loaded, self.handles, self.written) = (rules, self.handles()?, Instant::now());
        // A table that is lost again at once must not count as intact.
        self.handles.retain(Option::is_some);
        files::keep(COPY, &(&self.loaded, &self.handles))
    }

    fn handles(&self) -> Result<Vec<Option<u64>>> {
        let handle = |(table, chain)| self.tables.handle(table, Some(chain)).context("ask nftables");
        POLICY_TABLES.into_iter().zip(["from_pods", "ingress"]).map(handle).collect()
    }
}

pub fn remove() -> Result<()> {
    if files::recall::<serde::de::IgnoredAny>(COPY).is_some() {
        nft::load(&Ruleset::removal()).context("delete the rules of NetworkPolicy")?;
        files::forget(COPY);
    }
    Ok(())
}
