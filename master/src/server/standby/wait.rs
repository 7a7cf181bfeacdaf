//! Standing by: keep a whole copy, and serve when it is this master's turn.

use std::{
    sync::{Arc, Mutex, OnceLock, atomic::Ordering, mpsc},
    time::Duration,
};

use saltern_model::Digest;
use tokio::net::UnixListener;

use super::{
    Identity, WarnOnce, ask,
    follow::{Next, follow},
    forward,
    request::PeerRequest,
    roster::Roster,
    state::{StandbyState, TakeoverCall},
};
use crate::{
    Listening, Settings, blocking,
    bundles::Bundles,
    error::{Context, Result, fail},
    images::ImageFiles,
    ledger::{IMAGES, Images, Meta},
    lock,
    server::admin,
    store::{META, TICK, replicated::Replicated},
    store_path,
};

/// How long the leader may take over a report.
const REPORTING: Duration = Duration::from_secs(4);
/// For the last look at etcd, which tells whether the stop is because the role was taken away.
const PARTING: Duration = Duration::from_secs(8);

/// A master that does not serve yet.
pub struct Standby {
    standby: Arc<StandbyState>,
    admin: UnixListener,
    takeovers: mpsc::Receiver<TakeoverCall>,
}

impl Standby {
    /// `None` if this master needs nobody's leave to serve.
    pub fn open(settings: &Settings) -> Result<Option<Self>> {
        let Some(identity) = (settings.identity)() else { return Ok(None) };
        let store = OnceLock::new();
        if store_path(&settings.state_dir).exists() {
            let held = Replicated::open(&settings.state_dir)?;
            if held.own()?.decides_alone()
                || Roster::read(&held, settings.listen.port())?.has_only(&identity.name)
            {
                return Ok(None);
            }
            store.get_or_init(|| held);
        } else if identity.masters.is_empty() {
            return Ok(None);
        }
        if std::os::unix::net::UnixStream::connect(&settings.admin_socket).is_ok() {
            fail!("a master is running on this host already");
        }
        let (sender, takeovers) = mpsc::channel();
        let standby = StandbyState {
            settings: settings.clone(),
            store,
            takeovers: sender,
            serves: false.into(),
            stops: false.into(),
            problem: Mutex::new(Some("it is starting".into())),
        };
        Ok(Some(Self {
            admin: admin::listen(&settings.admin_socket)?,
            standby: Arc::new(standby),
            takeovers,
        }))
    }

    /// Returns the master once it is to serve. `None` after `stop` or once the node has lost the role.
    pub async fn wait(self, stop: impl Future<Output = ()>) -> Result<Option<Listening>> {
        let Self { standby, admin, takeovers } = self;
        tracing::info!("standing by");
        crate::disk::sweep_drafts(&standby.settings.state_dir);
        let follower = standby.clone();
        let mut following = std::pin::pin!(blocking(move || follow(&follower, &takeovers)));
        let next = tokio::select! {
            next = &mut following => next?,
            () = forward::serve(&standby, &admin) => Next::End,
            () = attend(&standby) => Next::End,
            () = copy_images(&standby) => Next::End,
            () = stop => {
                standby.stops.store(true, Ordering::Release);
                tokio::time::timeout(PARTING, following).await.unwrap_or(Ok(Next::End))?;
                Next::End
            }
        };
        let (Next::Serve, Some(store)) = (next, standby.store.get()) else { return Ok(None) };
        let master = Listening::on(standby.settings.clone(), store.clone(), Some(admin))?;
        standby.serves.store(true, Ordering::Release);
        Ok(Some(master))
    }
}

/// Tells the leader how this master is doing, and copies the bundles that it lacks.
async fn attend(standby: &StandbyState) {
    let mut warning = WarnOnce::default();
    loop {
        if standby.store.get().is_some() {
            warning.check(report(standby).await);
        }
        tokio::time::sleep(TICK).await;
    }
}

/// Apart from the reports, which must go on while a large image is copied.
async fn copy_images(standby: &StandbyState) {
    let (mut warning, files) = (WarnOnce::default(), ImageFiles::new(&standby.settings.state_dir));
    let copy = || async {
        let Some(store) = standby.store.get() else { return Ok(()) };
        let wanted = store.local.read::<Images>(IMAGES)?.unwrap_or_default().files();
        files.retain(&wanted);
        let (lacking, mut all) = (&wanted - &files.held(), Ok(()));
        if !lacking.is_empty() {
            let identity = Identity::of(&standby.settings)?;
            let connection = identity.connect(&identity.masters).await?;
            for packed in lacking {
                all = all.and(ask::fetch_image_file(&connection, files.clone(), packed).await);
            }
        }
        all
    };
    loop {
        warning.check(copy().await);
        tokio::time::sleep(TICK).await;
    }
}

async fn report(standby: &StandbyState) -> Result<()> {
    let (identity, state_dir) = (Identity::of(&standby.settings)?, &standby.settings.state_dir);
    let connection = identity.connect(&identity.masters).await?;
    let mut lack = Some("it is copying the bundles".to_owned());
    loop {
        if let Some(store) = standby.store.get()
            && !ImageFiles::new(state_dir).lacking(&*store.local)?.is_empty()
        {
            lack = Some("it is copying the added images".into());
        }
        let report = PeerRequest::Report(lack.take().or(lock(&standby.problem).clone()));
        let wanted = tokio::time::timeout(REPORTING, ask::ask::<Vec<Digest>>(&connection, &report)).await;
        let (wanted, bundles) = (wanted.context("reach the leader")??, Bundles::new(state_dir));
        let held = bundles.held();
        for id in wanted.iter().filter(|id| !held.contains(id)) {
            ask::fetch_bundle(&connection, Bundles::new(state_dir), *id).await?;
        }
        // A master that has only just taken the lead may lack a bundle that is in use.
        if held.iter().any(|id| !wanted.contains(id))
            && let Some(store) = standby.store.get()
            && let Meta { upgrade: None, bundles: in_use, .. } = store.local.require(META)?
        {
            bundles.retain(|id| wanted.contains(id) || in_use.values().any(|used| used == id));
        }
        tokio::time::sleep(TICK).await;
    }
}
