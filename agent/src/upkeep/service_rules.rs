//! kube-proxy's tables. It writes them whole only when it starts, and for that it needs the API. So a copy
//! is kept, which serves until it has.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    time::Instant,
};

use saltern_model::{Component, Plan, plan::Content};

use super::Watched;
use crate::{
    error::{Context, Result},
    netlink::{
        nft,
        tables::{TableFamily, TableName, Tables},
    },
    tool,
};

/// In memory: the rules of an earlier boot are of no use.
pub const COPIES: &str = "/run/saltern-rules";
/// Listing thousands of Services takes seconds. The pause after it is this many times as long.
const REST: u32 = 50;

pub struct ServiceRules {
    table: Watched,
    is_lost: bool,
    /// The table may have changed since the copy was made.
    is_stale: bool,
    next_copy: Instant,
}

impl ServiceRules {
    pub fn new(family: TableFamily) -> Self {
        let table = Watched { chain: Some("services"), ..Watched::new(TableName(family, "kube-proxy")) };
        let mut rules = Self { table, is_lost: false, is_stale: false, next_copy: Instant::now() };
        // So a loss is noticed that happened while no agent ran.
        let copy = fs::read_to_string(rules.copy()).unwrap_or_default();
        rules.table.handle = copy.lines().next().and_then(|line| line.strip_prefix("# ")?.parse().ok());
        rules
    }

    fn copy(&self) -> PathBuf {
        Path::new(COPIES).join(format!("{}.nft", self.table.name).replace(' ', "-"))
    }

    pub fn look(&mut self, tables: &Tables) -> io::Result<()> {
        self.is_lost |= self.table.is_lost(tables)?;
        self.is_stale = self.table.handle.is_some();
        Ok(())
    }

    /// Begins with the table's handle.
    fn make_copy(&mut self, tables: &Tables) -> io::Result<()> {
        let (began, Watched { name, chain, handle }) = (Instant::now(), &self.table);
        let listed = nft::list(&name.to_string());
        self.next_copy = Instant::now() + began.elapsed() * REST;
        let listed = listed?;
        self.is_lost |= listed.as_deref().is_some_and(was_emptied);
        // A table that was lost meanwhile must not replace the good copy.
        if let (Some(listed), Some(handle)) = (
            listed.filter(|_| !self.is_lost),
            tables.handle(*name, *chain)?.filter(|now| Some(*now) == *handle),
        ) {
            crate::disk::make_dirs(Path::new(COPIES), 0o700)?;
            let draft = self.copy().with_extension("new");
            fs::write(&draft, format!("# {handle}\n{listed}"))?;
            fs::rename(draft, self.copy())?;
        }
        self.is_stale = false;
        Ok(())
    }

    /// Without a copy that loads, the table is left deleted: kube-proxy takes an empty chain for a good one.
    fn load_copy(&mut self, tables: &Tables) -> io::Result<()> {
        let clear = format!("table {0}\ndelete table {0}\n", self.table.name);
        let loaded = fs::read_to_string(self.copy()).and_then(|copy| nft::load(&format!("{clear}{copy}")));
        if let Err(error) = loaded {
            tracing::warn!("cannot load the copy of the table {}: {error}", self.table.name);
            nft::load(&clear)?;
        }
        self.table.handle = tables.handle(self.table.name, self.table.chain)?;
        (self.is_stale, self.next_copy) = (true, Instant::now());
        Ok(())
    }
}

/// Whether a Service's traffic goes to a chain with no rules. kube-proxy leaves it so when its table is flushed
/// just before it starts: it fills its base chains again, and takes the others for complete.
fn was_emptied(table: &str) -> bool {
    let lines: Vec<_> = table.lines().map(str::trim).collect();
    let empty = lines.windows(2).filter(|pair| pair[1] == "}");
    let empty: BTreeSet<_> =
        empty.filter_map(|pair| pair[0].strip_prefix("chain ")?.strip_suffix(" {")).collect();
    let mut targets = table.split("goto ").skip(1).filter_map(|rest| rest.split([',', ' ', '\n']).next());
    targets.any(|chain| empty.contains(chain))
}

/// Puts back the tables that are lost, and copies those that have changed.
pub fn keep(all: &mut [ServiceRules], tables: &Tables, plan: impl FnOnce() -> Result<Plan>) -> Result<()> {
    if all.iter().any(|rules| rules.is_lost) {
        let lost = all.iter_mut().filter(|rules| rules.is_lost);
        if uses_nftables(&plan()?) {
            tracing::info!("something removed kube-proxy's rules: putting them back");
            lost.into_iter()
                .try_for_each(|rules| rules.load_copy(tables))
                .context("put back kube-proxy's rules")?;
            tool::run("systemctl", ["try-restart", "--no-block", Component::KubeProxy.unit()])
                .context("have kube-proxy write its rules again")?;
        } else {
            lost.for_each(|rules| _ = fs::remove_file(rules.copy()));
        }
        all.iter_mut().for_each(|rules| rules.is_lost = false);
    }
    let mut due = all.iter_mut().filter(|rules| rules.is_stale && rules.next_copy <= Instant::now());
    due.try_for_each(|rules| rules.make_copy(tables)).context("copy kube-proxy's rules")
}

/// Turned off, or in another mode, kube-proxy is meant to lose its tables.
fn uses_nftables(plan: &Plan) -> bool {
    let service = plan.states.iter().find(|state| state.running_component() == Some(Component::KubeProxy));
    let mut inputs = service.iter().flat_map(|it| &it.requisites).filter_map(|it| plan.states.get(it.target));
    inputs.any(|input| match &input.content {
        Content::File(body) => String::from_utf8_lossy(&body.0).lines().any(|line| {
            line.strip_prefix("mode:").is_some_and(|mode| mode.trim().trim_matches(['"', '\'']) == "nftables")
        }),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use saltern_model::plan::RequisiteKind::Watch;
    use serde_json::json;

    use super::*;
    use crate::resource::fixture::{Build, plan, state};

    #[test]
    fn an_empty_chain_is_a_loss_only_while_traffic_goes_to_it() {
        let table = |target| {
            format!("chain endpoint-a {{\n}}\nchain service-a {{\nvmap {{ 0 : goto {target}, 1 : drop }}\n}}")
        };
        assert_eq!([was_emptied(&table("endpoint-a")), was_emptied(&table("service-a"))], [true, false]);
    }

    #[test]
    fn rules_are_put_back_only_for_a_kube_proxy_that_is_meant_to_write_them() {
        let with = |function, config| {
            let config = state("file.serialize", "/kube-proxy.yaml", json!({})).holding(config);
            uses_nftables(&plan([config, state(function, "kube-proxy", json!({})).with(Watch, 0)]))
        };
        assert!(with("service.running", "kind: KubeProxyConfiguration\nmode: nftables\n"));
        assert!(!with("service.running", "mode: iptables\nnftables: {}\n"));
        assert!(!with("service.dead", "mode: nftables\n"));
    }
}
