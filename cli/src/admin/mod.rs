//! Calling the master: on this host, as a logged-in operator, or through a host's SSH.

mod local;
mod remote;

use std::{
    env,
    sync::{Arc, LazyLock, OnceLock},
};

use anyhow::{Result, bail};
use futures::{Stream, stream};
pub use remote::{Remote, ShutOut};
use saltern_api::{Call, Client, Request, hosts::Order};
use saltern_wire::job::Event;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use crate::{contexts::Contexts, output::usage, ssh};

/// Where this command's calls go. It is decided once.
static TARGET: OnceLock<Target> = OnceLock::new();
/// `--context`.
static CHOSEN: OnceLock<String> = OnceLock::new();

enum Target {
    Local,
    Remote(Box<Remote>),
    Ssh { host: Arc<ssh::Host>, user: String },
}

enum Answers {
    Local(Client),
    Remote(remote::Answers),
    Ssh(ssh::Updates),
}

/// Runs a command's asynchronous part. A connection stays alive between two, as while a question is asked.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build());
    match &*RUNTIME {
        Ok(runtime) => runtime.block_on(work),
        Err(error) => bail!("cannot start a thread: {error}"),
    }
}

pub fn choose_context(name: String) {
    CHOSEN.get_or_init(|| name);
}

/// The context that the operator has named for this command.
pub fn chosen_context() -> Option<String> {
    CHOSEN.get().cloned().or_else(|| env::var("SALTERN_CONTEXT").ok().filter(|name| !name.is_empty()))
}

/// Sends all calls to the master on that host. It comes before any call.
pub fn go_through(host: Arc<ssh::Host>, user: String) {
    TARGET.get_or_init(|| Target::Ssh { host, user });
}

fn target() -> Result<&'static Target> {
    if let Some(target) = TARGET.get() {
        return Ok(target);
    }
    let name = match (chosen_context(), Contexts::find()) {
        (Some(name), _) => Some(name),
        (None, Ok(contexts)) if !is_on_a_master() => contexts.current()?,
        (None, _) => None,
    };
    let target = match name {
        Some(name) => Target::Remote(Remote::new(Contexts::find()?, name)?.into()),
        None => Target::Local,
    };
    Ok(TARGET.get_or_init(|| target))
}

/// Root on a master means that master, whatever else it has logged in to.
pub fn is_on_a_master() -> bool {
    nix::unistd::geteuid().is_root() && local::has_master()
}

/// Whether calls go to a master on this host, which then shares its files.
pub fn is_local() -> Result<bool> {
    Ok(matches!(target()?, Target::Local))
}

/// Whether there is any master to call.
pub fn has_target() -> Result<bool> {
    Ok(!is_local()? || local::has_master())
}

pub fn remote() -> Result<Option<&'static Remote>> {
    Ok(match target()? {
        Target::Remote(remote) => Some(remote),
        _ => None,
    })
}

/// Who the master takes the caller for.
pub fn user() -> Result<String> {
    Ok(match target()? {
        Target::Local => local::user(),
        Target::Remote(remote) => remote.operator(),
        Target::Ssh { user, .. } => user.clone(),
    })
}

/// Seconds since 1970, by the master's clock.
pub async fn now() -> Result<i64> {
    let ahead = match target()? {
        Target::Local => 0,
        Target::Remote(remote) => remote.connect().await?.ahead,
        Target::Ssh { host, .. } => host.ahead,
    };
    Ok(saltern_wire::now() + ahead)
}

pub async fn ask<T: DeserializeOwned>(request: Request) -> Result<T> {
    let (repeat, mut answers) = (request.repeat(), call(request).await?);
    match (answers.receive(None).await, &answers, repeat) {
        // The lead may have moved meanwhile.
        (Err(_), Answers::Remote(cut), Some(repeat)) if cut.is_cut() => {
            call(repeat).await?.receive(None).await
        }
        (answer, ..) => answer,
    }
}

/// The events of the job that `request` starts or names.
pub async fn job(request: Request) -> Result<impl Stream<Item = Result<Event>>> {
    Ok(stream::unfold((call(request).await?, None), |(mut answers, mut id)| async move {
        let mut event = answers.receive(id).await;
        match (&mut event, &answers) {
            (Ok(Event::Began { job, .. }), _) => id = Some(*job),
            (Ok(Event::Note(text)), Answers::Remote(remote)) => remote.name_own_files(text),
            (Ok(Event::Step { step, .. }), Answers::Remote(remote)) => {
                remote.name_own_files(&mut step.detail)
            }
            _ => {}
        }
        Some((event, (answers, id)))
    }))
}

/// The last answer says that it is the last.
pub async fn answers<T: DeserializeOwned>(request: Request) -> Result<impl Stream<Item = Result<T>>> {
    Ok(stream::unfold(call(request).await?, |mut answers| async {
        Some((answers.receive(None).await, answers))
    }))
}

/// Lets the master drop this command's files at once.
pub fn close() {
    if let Some(Target::Remote(remote)) = TARGET.get() {
        remote.close();
    }
}

async fn call(mut request: Request) -> Result<Answers> {
    Ok(match target()? {
        Target::Local => Answers::Local(local::call(request).await?),
        Target::Remote(remote) => Answers::Remote(remote.call(request).await?),
        Target::Ssh { host, user } => {
            for path in request.inputs() {
                *path = host.upload(path).await?;
            }
            Answers::Ssh(host.send(&Order::Call(Call { user: user.clone(), request }.into())).await?)
        }
    })
}

impl Answers {
    /// `job` is the one that they are about, once it has begun.
    async fn receive<T: DeserializeOwned>(&mut self, job: Option<u64>) -> Result<T> {
        match self {
            Self::Local(client) => client.receive().await.map_err(local::explain),
            Self::Remote(answers) => answers.receive(job).await,
            Self::Ssh(updates) => updates.answer().await,
        }
    }
}

/// A refusal for what was typed exits with 2.
pub fn typed(error: saltern_wire::Error) -> anyhow::Error {
    match error {
        saltern_wire::Error::Refused(refusal) if refusal.usage => usage(refusal),
        other => other.into(),
    }
}
