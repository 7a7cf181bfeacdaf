//! The API servers together: which one a connection goes to, and when it is taken off one.

use std::{
    fs,
    hash::{BuildHasher, RandomState},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    backend::{Backend, Health, Signals, Status},
    client::{Credentials, LOCAL_API},
};

/// How long a connection waits for a ready server. Failing it at once would send components that
/// start beside the API server into a back-off that outlasts the wait.
const HOLD: Duration = Duration::from_secs(15);
/// How long a server may be unready before its connections are moved to a ready one.
const GRACE: Duration = Duration::from_secs(15);
const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// Begins the line of the file that gives the seconds between probes. Without one it is 1.
pub const PACE: &str = "probe-seconds";

pub struct Pool {
    ca: PathBuf,
    backends: watch::Sender<Vec<Arc<Backend>>>,
    signals: Arc<Signals>,
}

impl Pool {
    pub fn new(ca: PathBuf) -> Self {
        Self { ca, backends: watch::Sender::default(), signals: Arc::default() }
    }

    /// Keeps the list as the file has it, for ever. A bad file leaves the last good list in use.
    pub async fn follow(&self, path: &Path) {
        let mut last = None;
        loop {
            let listed =
                fs::read_to_string(path).map_err(|error| error.to_string()).and_then(|text| parse(&text));
            if last.as_ref() != Some(&listed) {
                match &listed {
                    Ok((addresses, pace)) => {
                        self.signals.pace.store(*pace, Ordering::Relaxed);
                        self.set(addresses);
                    }
                    Err(problem) => tracing::warn!("cannot use {}: {problem}", path.display()),
                }
                last = Some(listed);
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    fn set(&self, addresses: &[SocketAddr]) {
        self.backends.send_modify(|backends| {
            let kept_or_new = |&address| {
                let kept = backends.iter().find(|backend| backend.address == address).cloned();
                kept.unwrap_or_else(|| {
                    Backend::watched(address, Credentials::new(&self.ca, &[]), self.signals.clone())
                })
            };
            *backends = addresses.iter().map(kept_or_new).collect();
        });
        self.signals.news.send_replace(());
    }

    /// How this node's own API server is, if it has one.
    pub fn local(&self) -> Option<Status> {
        self.backends
            .borrow()
            .iter()
            .find(|backend| backend.address == LOCAL_API)
            .map(|backend| backend.status())
    }

    pub async fn connect(&self) -> Option<(Arc<Backend>, TcpStream)> {
        let began = Instant::now();
        let mut news = self.signals.news.subscribe();
        let _hurry = self.signals.held.subscribe();
        loop {
            let overdue = began.elapsed() >= HOLD;
            for backend in self.candidates(overdue) {
                match backend.connect().await {
                    Ok(stream) => return Some((backend, stream)),
                    Err(error) => tracing::debug!("cannot connect to {}: {error}", backend.address),
                }
            }
            if overdue {
                return None;
            }
            let _ = timeout(LOOK_AGAIN, news.changed()).await;
        }
    }

    /// The ready servers, the local one first and the others shuffled; then those past waiting for.
    fn candidates(&self, overdue: bool) -> Vec<Arc<Backend>> {
        let mut backends = self.backends.borrow().clone();
        backends.retain(|backend| match backend.status() {
            Status { health: Health::Ready, .. } => true,
            Status { health: Health::Live, since } => overdue || since.elapsed() >= HOLD,
            _ => false,
        });
        let shuffle = RandomState::new();
        backends.sort_by_key(|backend| {
            (
                backend.status().health != Health::Ready,
                backend.address != LOCAL_API,
                shuffle.hash_one(backend.address),
            )
        });
        backends
    }

    /// Ends when a connection is better off closed, so that its client dials again.
    pub async fn abandoned(&self, backend: &Backend) {
        let mut status = backend.status.subscribe();
        loop {
            let Status { health, since } = *status.borrow_and_update();
            let another_is_ready =
                || self.backends.borrow().iter().any(|other| other.status().health == Health::Ready);
            match health {
                Health::Dead => return,
                Health::Live if since.elapsed() >= GRACE && another_is_ready() => return,
                Health::Live => drop(timeout(LOOK_AGAIN * 4, status.changed()).await),
                Health::Ready | Health::Closed => drop(status.changed().await),
            }
        }
    }
}

/// A line begins with an address and port, or with a setting's name. A later release may add settings.
fn parse(text: &str) -> Result<(Vec<SocketAddr>, u8), String> {
    let pace = text.lines().find_map(|line| line.strip_prefix(PACE)).unwrap_or("1").trim();
    let pace = pace.parse().map_err(|_| format!("{pace:?} is not a number of seconds up to 255"))?;
    let words = text.lines().filter_map(|line| line.split_whitespace().next());
    let words = words.filter(|word| !word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-'));
    let parsed = words.map(|word| word.parse().map_err(|_| format!("{word:?} is not an address and port")));
    let addresses: Vec<_> = parsed.collect::<Result<_, _>>()?;
    if addresses.is_empty() { Err("it lists no API server".into()) } else { Ok((addresses, pace)) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_file_may_set_the_pace_of_probes() {
        let servers = vec![([192, 0, 2, 1], 6443).into()];
        assert_eq!(super::parse("192.0.2.1:6443 cp1\n"), Ok((servers.clone(), 1)));
        assert_eq!(super::parse("192.0.2.1:6443 cp1\nprobe-seconds 10\nnew-setting 1\n"), Ok((servers, 10)));
        assert!(super::parse("192.0.2.1:6443 cp1\nprobe-seconds soon\n").is_err());
    }
}
