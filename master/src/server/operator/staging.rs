//! The files that one connection has sent, or is to fetch. They go with it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};

use quinn::{RecvStream, SendStream};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

use crate::{
    error::{Context, Result, fail, refuse},
    lock, reply,
};

const BUFFER: usize = 256 << 10;

pub struct Staging {
    state_dir: PathBuf,
    /// Each file has a folder of its own, so that it can keep its name.
    files: Mutex<Vec<(TempDir, PathBuf)>>,
}

impl Staging {
    pub fn new(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.into(), files: Mutex::default() }
    }

    pub fn reserve(&self, name: &str) -> Result<PathBuf> {
        let file = self.draft(name)?;
        let path = file.1.clone();
        lock(&self.files).push(file);
        Ok(path)
    }

    fn draft(&self, name: &str) -> Result<(TempDir, PathBuf)> {
        let Some(name) = Path::new(name).file_name() else { refuse!("{name:.100?} is no file's name") };
        let folder = TempDir::new_in(&self.state_dir)
            .context(format_args!("write in {}", self.state_dir.display()))?;
        let path = folder.path().join(name);
        Ok((folder, path))
    }

    pub fn check(&self, path: &Path) -> Result<()> {
        if lock(&self.files).iter().all(|(_, held)| held != path) {
            fail!(
                "the master no longer has a file that was sent to it, since the connection was lost: run this again"
            );
        }
        Ok(())
    }

    /// Nothing is kept of a file that does not arrive whole.
    pub async fn receive(
        &self,
        name: &str,
        size: u64,
        receive: &mut RecvStream,
        send: &mut SendStream,
    ) -> Result<()> {
        let doing = &format!("keep {name:.100} on the master");
        saltern_bundle::require_room(&self.state_dir, size).context(doing)?;
        let (folder, path) = self.draft(name)?;
        // It may be a saltern, which is asked for its version.
        let mut file = tokio::fs::OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o700)
            .open(&path)
            .await
            .context(doing)?;
        reply(send, ()).await?;
        let mut bytes = BufReader::with_capacity(BUFFER, receive.take(size));
        let arrived = tokio::io::copy_buf(&mut bytes, &mut file).await.context(doing)?;
        if arrived < size {
            fail!(
                "only {arrived} of the {size} bytes of {name:.100} arrived, so nothing was changed: run this again"
            );
        }
        file.flush().await.context(doing)?;
        drop(file.into_std().await);
        lock(&self.files).push((folder, path.clone()));
        reply(send, path).await
    }

    pub async fn send(&self, path: &Path, send: &mut SendStream) -> Result<()> {
        self.check(path)?;
        let doing = &format!("send {}", path.display());
        let (length, file) =
            (fs::metadata(path).context(doing)?.len(), tokio::fs::File::open(path).await.context(doing)?);
        reply(send, length).await?;
        tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER, file), send).await.map(drop).context(doing)
    }
}
