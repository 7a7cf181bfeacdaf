//! A standby's rounds: catch up with etcd, and find out whether it is this master's turn. They block.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    sync::{Arc, atomic::Ordering, mpsc},
    time::{Duration, Instant},
};

use saltern_api::Takeover;

use super::{
    Identity, WarnOnce, ask,
    roster::Roster,
    state::{StandbyState, TakeoverCall},
    takeover,
};
use crate::{
    Settings,
    bundles::Bundles,
    error::{Context, Result, fail},
    images::ImageFiles,
    ledger::{Ledger, Meta},
    lock, mirror,
    store::{
        ETCD_GRACE, LEASE, META, Sqlite, TICK, apart,
        decide::{self, Comparison, Duty},
        log::View,
        replicated::Replicated,
    },
    store_path,
};

/// Between one standby's turn to step in for etcd and the next one's.
const STAGGER: Duration = Duration::from_secs(3);

pub enum Next {
    Serve,
    End,
}

pub fn follow(standby: &StandbyState, takeovers: &mpsc::Receiver<TakeoverCall>) -> Result<Next> {
    let mut warning = WarnOnce::default();
    let store = loop {
        if let Some(store) = standby.store.get() {
            break store;
        }
        if standby.stops.load(Ordering::Acquire) {
            return Ok(Next::End);
        }
        if let Some(store) = warning.check(fetch_store(&standby.settings)) {
            break standby.store.get_or_init(|| store);
        }
        if let Ok((_, done)) = takeovers.recv_timeout(TICK * 2) {
            let _ = done.send(Err(crate::Error::Failed("this master has no copy of the store yet".into())));
        }
    };
    let mut follower = Follower {
        standby,
        store,
        identity: Identity::of(&standby.settings)?,
        roster: Roster::read(store, standby.settings.listen.port())?,
        mirrored: None,
        settled: Instant::now(),
        vacant_since: None,
    };
    loop {
        let is_last = standby.stops.load(Ordering::Acquire);
        let mut next = warning.check(follower.round()).flatten();
        lock(&standby.problem).clone_from(&warning.0);
        if next.is_none()
            && !is_last
            && let Ok((preview, done)) = takeovers.recv_timeout(TICK)
        {
            let outcome = follower.take_over(preview);
            next = (outcome.is_ok() && !preview).then_some(Next::Serve);
            let _ = done.send(outcome);
        }
        match next {
            Some(next) => return Ok(next),
            None if is_last => return Ok(Next::End),
            None => {}
        }
    }
}

fn fetch_store(settings: &Settings) -> Result<Arc<Replicated>> {
    let identity = Identity::of(settings)?;
    let copy = apart(async move { ask::first_copy(&identity).await })?;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&settings.state_dir);
    created.context(format_args!("create {}", settings.state_dir.display()))?;
    Sqlite::create(&store_path(&settings.state_dir), &copy.into_writes()?)?;
    Replicated::open(&settings.state_dir)
}

struct Follower<'a> {
    standby: &'a StandbyState,
    store: &'a Arc<Replicated>,
    identity: Identity,
    roster: Roster,
    /// The version of the store that the operator's files were last brought in line with.
    mirrored: Option<u64>,
    /// When the cluster was last seen to be in good hands.
    settled: Instant,
    /// Since when etcd has shown that the lead is to be had.
    vacant_since: Option<Instant>,
}

impl Follower<'_> {
    fn round(&mut self) -> Result<Option<Next>> {
        // Its certificate is renewed from time to time.
        self.identity = Identity::of(&self.standby.settings)?;
        let epoch = self.store.own()?.epoch;
        let elected = self.catch_up().and_then(|(view, comparison)| self.stand(&view, comparison));
        if !self.roster.includes(&self.identity)? {
            return self.retire(self.store.own()?.epoch == epoch).map(Some);
        }
        match elected {
            Ok(true) => Ok(Some(Next::Serve)),
            Ok(false) => self.mirror().map(|()| None),
            Err(_) if self.steps_in()? => Ok(Some(Next::Serve)),
            Err(trouble) => Err(trouble),
        }
    }

    fn catch_up(&mut self) -> Result<(View, Comparison)> {
        self.roster.refresh(self.store)?;
        let view = self.roster.log.look()?;
        let comparison =
            self.store.own()?.against(view.head.as_ref().map(|head| &head.at), &self.identity.name);
        let (Comparison::Behind, Some(head)) = (comparison, &view.head) else {
            return Ok((view, comparison));
        };
        self.store.catch_up(&self.roster.log, head)?;
        self.roster.refresh(self.store)?;
        Ok((view, Comparison::Current))
    }

    /// Stands for election, if there is one, and says whether it won.
    fn stand(&mut self, view: &View, comparison: Comparison) -> Result<bool> {
        let (name, leader) = (&self.identity.name, view.leader.as_ref().map(|leader| &leader.name));
        if !decide::may_claim(comparison, leader, name) {
            (self.settled, self.vacant_since) = (Instant::now(), None);
            return Ok(false);
        }
        let vacant_for = self.vacant_since.get_or_insert_with(Instant::now).elapsed();
        // The leader is the first to repair an etcd that went back in time, and a master that lacks
        // nothing is the first to succeed it.
        let is_first_choice = comparison == Comparison::Current && self.has_bundles()?;
        if !self.is_candidate() || (!is_first_choice && self.settled.elapsed() < LEASE) {
            return Ok(false);
        }
        let own = self.store.status(&self.identity.name)?;
        let rivals = ask::rivals(&self.identity, &self.roster)?;
        if rivals.iter().any(|rival| rival.precedes(&own, vacant_for < STAGGER * 2)) {
            return Ok(false);
        }
        // A master that serves and does not know this one was restored from before this one joined.
        if comparison == Comparison::Prevails && rivals.is_empty() && ask::is_anyone_serving(&self.identity)?
        {
            fail!(
                "another master serves, and does not know this one: run `saltern reset` here, then join again"
            );
        }
        self.claim(false)
    }

    fn claim(&self, insists: bool) -> Result<bool> {
        let led_last = self.led_last()?;
        let won = self.store.lead(&self.roster.log, &self.identity.name, insists)?;
        if won {
            self.prepare_to_serve(led_last);
        }
        Ok(won)
    }

    /// Without etcd somebody must still serve. The last leader goes first, then the others by name.
    fn steps_in(&mut self) -> Result<bool> {
        let (led_last, ahead) = (self.led_last()?, self.roster.masters.range(..=&self.identity.name).count());
        let wait = if led_last { STAGGER } else { ETCD_GRACE + STAGGER * u32::try_from(ahead).unwrap_or(0) };
        if self.settled.elapsed() < wait || !self.is_candidate() {
            return Ok(false);
        }
        if ask::is_anyone_serving(&self.identity)? && !self.replaces_read_only_master()? {
            self.settled = Instant::now();
            return Ok(false);
        }
        self.prepare_to_serve(led_last);
        Ok(true)
    }

    /// Compares copies with the master that serves. One that has been away may lack what this one has.
    /// If it is this one that has been away, it may not even know where etcd is now, and is given a copy.
    fn replaces_read_only_master(&mut self) -> Result<bool> {
        let Some(serving) = ask::serving(&self.identity)? else { return Ok(false) };
        let own = self.store.status(&self.identity.name)?;
        if serving.duty == Duty::Leading && serving.is_newer_than(&own) {
            let identity = self.identity.clone();
            self.store.adopt(apart(async move { ask::first_copy(&identity).await })?)?;
            self.roster.refresh(self.store)?;
        }
        Ok(serving.duty == Duty::ReadOnly && own.is_newer_than(&serving))
    }

    fn take_over(&mut self, preview: bool) -> Result<Takeover> {
        if !self.is_candidate() {
            fail!("cluster.yaml does not give {} the master role", self.identity.name);
        }
        let (own, rivals) =
            (self.store.status(&self.identity.name)?, ask::rivals(&self.identity, &self.roster)?);
        let began = Instant::now();
        while began.elapsed() < ETCD_GRACE && rivals.iter().all(|rival| rival.epoch <= own.epoch) {
            // A leader that is busy may commit between the catching up and the claim.
            if self.catch_up().is_ok() && (preview || self.claim(true).unwrap_or(false)) {
                return Ok(Takeover::ThroughEtcd);
            }
            std::thread::sleep(TICK / 5);
        }
        let own = self.store.status(&self.identity.name)?;
        takeover::check(&own, &ask::rivals(&self.identity, &self.roster)?)?;
        if !preview {
            self.prepare_to_serve(self.led_last()?);
            takeover::raise_epoch(&Ledger::load(self.store.clone())?)?;
        }
        Ok(Takeover::WithoutEtcd)
    }

    fn mirror(&mut self) -> Result<()> {
        let (version, config_dir) = (Some(self.store.version()), &self.standby.settings.config_dir);
        if self.mirrored != version {
            mirror::mirror_config(&*self.store.local, config_dir, true)?;
            mirror::mirror_trees(&*self.store.local, config_dir, false)?;
            crate::archive::keep_key_if_used(&*self.store.local, config_dir)?;
            self.mirrored = version;
        }
        Ok(())
    }

    /// A new leader renders what the last one did. One that was only restarted keeps its edits.
    fn prepare_to_serve(&self, led_last: bool) {
        if let Err(error) =
            mirror::mirror_trees(&*self.store.local, &self.standby.settings.config_dir, !led_last)
        {
            tracing::error!("this master's trees may not be the last leader's: {error}");
        }
    }

    /// The root keys do not stay on a node that is no master. But a role that was lost to a restore
    /// or a takeover leaves what may be the newest copy, which is only moved aside.
    fn retire(&self, was_relieved: bool) -> Result<Next> {
        let state_dir = &self.standby.settings.state_dir;
        let aside = state_dir.with_added_extension(format!("former-{}", saltern_wire::now()));
        fs::rename(state_dir, &aside).context(format_args!("move {} aside", state_dir.display()))?;
        if was_relieved {
            fs::remove_dir_all(&aside).context(format_args!("remove {}", aside.display()))?;
            tracing::info!("this node is no longer a master: its copy of the store is erased");
        } else {
            tracing::warn!(
                "this node is no longer a master: its store, with keys, is in {}",
                aside.display()
            );
        }
        Ok(Next::End)
    }

    fn is_candidate(&self) -> bool {
        let name = &self.identity.name;
        self.roster.includes(&self.identity).unwrap_or(false)
            && !self.roster.retiring.contains(name)
            && !self.standby.stops.load(Ordering::Acquire)
    }

    fn led_last(&self) -> Result<bool> {
        Ok(self.store.own()?.mark.at.is_some_and(|at| at.by == self.identity.name))
    }

    fn has_bundles(&self) -> Result<bool> {
        let held = Bundles::new(&self.standby.settings.state_dir).held();
        let Meta { bundles, upgrade, .. } = self.store.local.require(META)?;
        let mut needed = bundles.into_values().chain(upgrade.iter().flat_map(|upgrade| upgrade.bundles()));
        let images = ImageFiles::new(&self.standby.settings.state_dir);
        Ok(needed.all(|id| held.contains(&id)) && images.lacking(&*self.store.local)?.is_empty())
    }
}
