//! What the agent keeps on disk. Each file is JSON with a format number, replaced atomically.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use saltern_model::{Digest, Generation, NodeName, Peers, Plan, Secret};
use saltern_wire::protocol::OwnRun;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::{
    cancel::Cancellation,
    disk,
    error::{Context, Failure, Result},
    host::{Access, replace},
};

pub const FORMAT: u32 = 1;

/// The agent's state directory.
#[derive(Debug, Clone)]
pub struct Home(pub PathBuf);

pub trait Document: Serialize + DeserializeOwned {
    const FILE: &str;
    /// What to do if the file is damaged.
    const REMEDY: &str;
}

/// This machine's key. It is kept before it is first shown, so that a join can be run again.
#[derive(Serialize, Deserialize)]
pub struct Key {
    pub pem: Secret,
}

impl Document for Key {
    const FILE: &str = "key.json";
    const REMEDY: &str =
        "run `saltern reset` here, then join with a token from `saltern token create --replace`";
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Enrollment {
    pub name: NodeName,
    pub certificate: String,
    /// The fingerprint of the master's CA.
    pub ca: Digest,
    pub masters: Vec<SocketAddr>,
}

impl Document for Enrollment {
    const FILE: &str = "enrollment.json";
    const REMEDY: &str = "delete it, then run `saltern join` again with any token of this cluster";
}

/// The plan last released to this node.
#[derive(Serialize, Deserialize)]
pub struct Kept {
    pub generation: Generation,
    pub plan: Plan,
}

impl Document for Kept {
    const FILE: &str = "plan.json";
    const REMEDY: &str = "run highstate on the master, which replaces it";
}

impl Document for Peers {
    const FILE: &str = "peers.json";
    const REMEDY: &str = "restart saltern-agent while the master is up, which replaces it";
}

/// Reports that the master has yet to acknowledge, oldest first.
impl Document for Vec<OwnRun> {
    const FILE: &str = "outbox.json";
    const REMEDY: &str = "delete it";
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

impl Home {
    pub fn read<T: Document>(&self) -> Result<Option<T>> {
        let path = self.0.join(T::FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.context(format_args!("read {}", path.display()))?,
        };
        match serde_json::from_slice(&bytes) {
            Ok(Versioned { format: ..=FORMAT, content }) => Ok(Some(content)),
            _ => Err(Failure::Failed(match serde_json::from_slice::<Versioned<IgnoredAny>>(&bytes) {
                Ok(file) if file.format > FORMAT => {
                    format!("{} is from a newer saltern: install that one", path.display())
                }
                _ => format!("{} is damaged: {}", path.display(), T::REMEDY),
            })),
        }
    }

    /// The JSON of the kept plan, if it has this number and is as [`Home::write`] leaves it.
    pub fn kept_json(&self, generation: Generation) -> Option<Vec<u8>> {
        let generation = serde_json::to_string(&generation).ok()?;
        let head = format!(r#"{{"format":{FORMAT},"content":{{"generation":{generation},"plan":"#);
        Some(
            fs::read(self.0.join(Kept::FILE))
                .ok()?
                .strip_prefix(head.as_bytes())?
                .strip_suffix(b"}}")?
                .into(),
        )
    }

    pub fn write<T: Document>(&self, content: &T) -> Result<()> {
        let path = self.0.join(T::FILE);
        let write = || {
            let bytes = serde_json::to_vec(&Versioned { format: FORMAT, content })?;
            if fs::read(&path).is_ok_and(|held| held == bytes) {
                return Ok(());
            }
            disk::make_dirs(&self.0, 0o700)?;
            replace(&path, Access::mode(0o600), |file| file.write_all(&bytes))
        };
        write().context(format_args!("write {}", path.display()))
    }

    /// Waits for the sole right to run a plan on this machine, which lasts as long as the handle.
    pub fn lock(&self) -> Result<File> {
        let directory = File::open(&self.0).and_then(|directory| directory.lock().map(|()| directory));
        directory.context(format_args!("lock {}", self.0.display()))
    }

    /// `None` if another run has the lock.
    pub fn try_lock(&self) -> Result<Option<File>> {
        let directory = File::open(&self.0).context(format_args!("lock {}", self.0.display()))?;
        match directory.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => locked.map(|()| Some(directory)).context(format_args!("lock {}", self.0.display())),
        }
    }

    /// As [`Home::lock`], until it is cancelled. `waiting` is called if the wait is more than a moment.
    pub fn lock_unless(&self, cancellation: &Cancellation, waiting: impl FnOnce()) -> Result<File> {
        let (began, mut waiting) = (Instant::now(), Some(waiting));
        cancellation.check()?;
        loop {
            if let Some(lock) = self.try_lock()? {
                return Ok(lock);
            }
            if let Some(waiting) = waiting.take_if(|_| began.elapsed() > Duration::from_millis(500)) {
                waiting();
            }
            cancellation.sleep(Duration::from_millis(10))?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_for_the_lock_is_announced_and_can_be_cancelled() {
        let directory = tempfile::tempdir().unwrap();
        let (home, cancellation) = (Home(directory.path().into()), Cancellation::root());
        let held = home.lock().unwrap();
        assert!(matches!(
            home.lock_unless(&cancellation, || cancellation.cancel()),
            Err(Failure::Cancelled(_))
        ));
        assert!(home.lock_unless(&Cancellation::root(), || drop(held)).is_ok());
    }

    #[test]
    fn a_truncated_or_newer_file_is_an_error_with_a_remedy() {
        let directory = tempfile::tempdir().unwrap();
        let home = Home(directory.path().into());
        assert!(home.read::<Kept>().unwrap().is_none());
        home.write(&Kept { generation: Generation { epoch: 0, serial: 7 }, plan: Plan::default() }).unwrap();
        assert_eq!(home.read::<Kept>().unwrap().unwrap().generation.serial, 7);
        for (text, expected) in
            [("{\"format\": 1, \"cont", "run highstate"), ("{\"format\": 99, \"content\": 0}", "newer")]
        {
            fs::write(home.0.join(Kept::FILE), text).unwrap();
            assert!(home.read::<Kept>().err().unwrap().to_string().contains(expected));
        }
    }
}
