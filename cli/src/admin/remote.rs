//! The master of a context, over QUIC. The files that a call names travel with it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, anyhow};
use indicatif::HumanBytes;
use saltern_api::{Client, Request, Session};
use saltern_wire::Error;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;

use crate::{
    contexts::{Context, Contexts},
    display::progress::step,
    output::{remark, usage},
};

/// Enough for a lease to run out, or for a standby to step in for etcd.
const FAILOVER: Duration = Duration::from_secs(45);
const NOTED_SKEW_SECONDS: u64 = 120;

pub struct Remote {
    contexts: Contexts,
    pub name: String,
    context: Mutex<Context>,
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
}

pub struct Connection {
    pub session: Session,
    /// How far the master's clock is ahead of this machine's, in seconds.
    pub ahead: i64,
    /// Each of this machine's files, and its path on the master.
    files: Mutex<BTreeMap<PathBuf, PathBuf>>,
}

pub struct Answers {
    client: Client,
    connection: Arc<Connection>,
}

/// The operator was removed while connected.
#[derive(Debug, thiserror::Error)]
#[error("the master closed the connection: {0}")]
pub struct ShutOut(String);

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Remote {
    pub fn new(contexts: Contexts, name: String) -> Result<Self> {
        Ok(Self { context: contexts.read(&name)?.into(), contexts, name, connection: Default::default() })
    }

    pub fn operator(&self) -> String {
        lock(&self.context).operator.to_string()
    }

    pub fn has_standbys(&self) -> bool {
        lock(&self.context).has_standbys()
    }

    pub async fn connect(&self) -> Result<Arc<Connection>> {
        let mut held = self.connection.lock().await;
        if let Some(open) = held.as_ref().filter(|it| it.session.is_open()) {
            return Ok(open.clone());
        }
        let context = lock(&self.context).clone();
        let session = self.open(&context).await?;
        let updated = context.clone().updated(&session.welcome);
        if updated != context {
            // A folder that cannot be written, as in CI, only means a renewal each time.
            let _ = self.contexts.write(&self.name, &updated);
            *lock(&self.context) = updated;
        }
        let ahead = session.welcome.now - saltern_wire::now();
        if held.is_none() && ahead.unsigned_abs() > NOTED_SKEW_SECONDS {
            remark(format_args!(
                "note: this machine's clock is {} {} the master's. saltern goes by the master's, but kubectl may \
                 refuse certificates: set the wrong one",
                humantime::format_duration(Duration::from_secs(ahead.unsigned_abs())),
                if ahead < 0 { "ahead of" } else { "behind" }
            ));
        }
        Ok(held.insert(Arc::new(Connection { session, ahead, files: Mutex::default() })).clone())
    }

    async fn open(&self, context: &Context) -> Result<Session> {
        let (began, name, mut has_said) = (Instant::now(), &self.name, false);
        loop {
            match Session::open(&context.addresses(), &context.identity).await {
                Err(Error::Silent(_) | Error::Lost(_))
                    if context.has_standbys() && began.elapsed() < FAILOVER =>
                {
                    if !std::mem::replace(&mut has_said, true) {
                        remark(format_args!(
                            "No master of {name} answers over UDP. Waiting for one to take over."
                        ));
                    }
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                Err(Error::WrongMaster(addresses)) => {
                    return Err(anyhow!(
                        "the master at {addresses} is not that of the context {name}: its cluster was built anew, or \
                         is another. Log in to it with a token from `saltern operator add`"
                    ));
                }
                opened => return opened.map_err(super::typed).with_context(|| format!("cannot use {name}")),
            }
        }
    }

    pub(super) async fn call(&self, mut request: Request) -> Result<Answers> {
        let connection = self.connect().await?;
        for path in request.inputs() {
            *path = connection.upload(path).await?;
        }
        let client =
            connection.session.call(request).await.map_err(|error| connection.explain(error, None))?;
        Ok(Answers { client, connection })
    }

    pub(super) fn close(&self) {
        if let Some(connection) = self.connection.try_lock().ok().and_then(|mut held| held.take()) {
            connection.session.close();
            // Another thread sends the goodbye.
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Connection {
    async fn upload(&self, path: &Path) -> Result<PathBuf> {
        if let Some(sent) = lock(&self.files).get(path) {
            return Ok(sent.clone());
        }
        let unreadable = |error| usage(format_args!("cannot read {}: {error}", path.display()));
        let file = tokio::fs::File::open(path).await.map_err(unreadable)?;
        let found = file.metadata().await.map_err(unreadable)?;
        if !found.is_file() {
            return Err(usage(format_args!(
                "{} is not a file, and only files are sent to the master",
                path.display()
            )));
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let send = async {
            self.session.upload(&name, found.len(), file).await.map_err(|error| match error {
                Error::Lost(cause) if self.session.removal().is_none() => anyhow!(
                    "the connection was lost while {name} was being sent ({cause}), so nothing was changed: run this again"
                ),
                other => self.explain(other, None),
            })
        };
        let sent = step(&format!("Send {name} ({})", HumanBytes(found.len())), send).await?;
        lock(&self.files).insert(path.into(), sent.clone());
        Ok(sent)
    }

    /// Gives a path on the master that stands for `file`, for a call to write at.
    pub async fn reserve(&self, file: &Path) -> Result<PathBuf> {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let reserved = self.session.reserve(&name).await.map_err(|error| self.explain(error, None))?;
        lock(&self.files).insert(file.into(), reserved.clone());
        Ok(reserved)
    }

    pub async fn download(&self, reserved: &Path, to: std::fs::File) -> Result<()> {
        let mut to = tokio::fs::File::from_std(to);
        self.session.download(reserved, &mut to).await?;
        to.flush().await?;
        Ok(to.sync_all().await?)
    }

    fn name_own_files(&self, text: &mut String) {
        for (own, there) in lock(&self.files).iter() {
            *text = text.replace(&*there.to_string_lossy(), &own.to_string_lossy());
        }
    }

    fn explain(&self, mut error: Error, job: Option<u64>) -> anyhow::Error {
        match (&mut error, self.session.removal(), job) {
            (Error::Lost(_), Some(removal), _) => return ShutOut(removal).into(),
            (Error::Lost(_), None, Some(job)) => {
                return anyhow!(
                    "{error}\nJob {job} does not need it: `saltern jobs follow {job}` shows the rest. If the master \
                     itself stopped, run this again to finish"
                );
            }
            (Error::Lost(_), None, None) => {
                return anyhow!(
                    "{error}\n`saltern jobs` shows whether anything began. If not, run this again"
                );
            }
            (Error::Malformed(_), ..) => {
                let (there, here) = (&self.session.welcome.version, env!("CARGO_PKG_VERSION"));
                return anyhow!(
                    "the master runs saltern {there}, and this one, {here}, does not understand its answer: use the \
                     master's release here. `saltern jobs` there shows whether anything began"
                );
            }
            (Error::Refused(refusal), ..) => self.name_own_files(&mut refusal.message),
            _ => {}
        }
        super::typed(error)
    }
}

impl Answers {
    pub async fn receive<T: DeserializeOwned>(&mut self, job: Option<u64>) -> Result<T> {
        self.client.receive().await.map_err(|error| self.connection.explain(error, job))
    }

    pub fn is_cut(&self) -> bool {
        !self.connection.session.is_open()
    }

    /// Puts the operator's paths in the place of the master's.
    pub fn name_own_files(&self, text: &mut String) {
        self.connection.name_own_files(text);
    }
}
