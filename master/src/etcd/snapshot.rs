//! A copy of etcd's database, in the form that `etcdutl snapshot restore` takes.

use std::{io::Write, path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_model::{Digest, Hasher};
use serde_json::Value;

use super::Etcd;
use crate::{
    Error, blocking,
    error::{Context, Result, fail},
};

/// For the largest database over a slow link. A stream that stalls is given up much sooner.
const WHOLE: Duration = Duration::from_secs(3 * 60 * 60);
const SILENCE: Duration = Duration::from_secs(30);

impl Etcd {
    /// Saves a snapshot from a member that is in touch with a quorum, so that it is not a stale one.
    /// The file appears whole, verified and for its owner alone, or not at all.
    pub async fn snapshot(&self, to: &Path) -> Result<()> {
        let mut reasons = Vec::new();
        for (name, probe) in self.health().await {
            let Some((_, url)) = self.voters.iter().find(|(voter, _)| *voter == name) else { continue };
            let saved = match probe.problem() {
                Some(problem) => Err(Error::Failed(problem.into())),
                None => self.save(url, to).await,
            };
            match saved {
                Ok(()) => return Ok(()),
                Err(error) => reasons.push(format!("{name}: {error}")),
            }
        }
        if reasons.is_empty() {
            fail!("etcd has no voting member");
        }
        fail!("no etcd member gave a snapshot ({})", reasons.join("; "))
    }

    async fn save(&self, url: &str, to: &Path) -> Result<()> {
        let directory = to.parent().filter(|parent| *parent != "").unwrap_or(Path::new(".")).to_owned();
        let doing = format!("write {}", to.display());
        let mut draft = tempfile::NamedTempFile::new_in(&directory).context(&doing)?;
        let request = self.client.post(format!("{url}/v3/maintenance/snapshot")).body("{}").timeout(WHOLE);
        let mut answer = promptly(request.send()).await?;
        let mut stream = Stream::new();
        while let Some(chunk) = promptly(answer.chunk()).await? {
            draft.write_all(&stream.take(&chunk)?).context(&doing)?;
        }
        stream.verify()?;
        let to = to.to_owned();
        blocking(move || crate::disk::persist(draft, &to).context(doing)).await
    }
}

async fn promptly<T>(read: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
    tokio::time::timeout(SILENCE, read).await.context("read the snapshot")?.context("read the snapshot")
}

/// The gateway's answer: a line of JSON for each piece. The last 32 bytes are the SHA-256 of the rest.
struct Stream {
    unfinished_line: Vec<u8>,
    hasher: Hasher,
    /// The latest bytes, which are not hashed until more follow.
    tail: Vec<u8>,
}

impl Stream {
    fn new() -> Self {
        Self { unfinished_line: Vec::new(), hasher: Hasher::default(), tail: Vec::new() }
    }

    /// The snapshot's bytes that this chunk completes.
    fn take(&mut self, chunk: &[u8]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for part in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished_line.extend(part);
            if part.ends_with(b"\n") {
                bytes.extend(piece(&std::mem::take(&mut self.unfinished_line))?);
            }
        }
        self.tail.extend(&bytes);
        let settled = self.tail.len().saturating_sub(size_of::<Digest>());
        self.hasher.update(self.tail.drain(..settled).as_slice());
        Ok(bytes)
    }

    fn verify(self) -> Result<()> {
        // A refusal is one line, with no end.
        if !self.unfinished_line.is_empty() {
            piece(&self.unfinished_line)?;
        }
        if self.tail != self.hasher.finish().0 {
            fail!("the snapshot does not match its own hash, so it was cut short or damaged on the way");
        }
        Ok(())
    }
}

fn piece(line: &[u8]) -> Result<Vec<u8>> {
    let line: Value = serde_json::from_slice(line).context("understand etcd's answer")?;
    if let Some(message) = line["error"]["message"].as_str().or(line["message"].as_str()) {
        fail!("etcd refused: {message}");
    }
    let blob = line["result"]["blob"].as_str().unwrap_or_default();
    BASE64_STANDARD.decode(blob).context("understand etcd's answer")
}

#[cfg(test)]
mod tests {

    use super::*;

    fn answer(pieces: &[&[u8]]) -> Vec<u8> {
        let line = |piece| format!("{{\"result\":{{\"blob\":\"{}\"}}}}\n", BASE64_STANDARD.encode(piece));
        pieces.iter().flat_map(|piece| line(piece).into_bytes()).collect()
    }

    fn read(answer: &[u8], chunk_size: usize) -> Result<Vec<u8>> {
        let mut stream = Stream::new();
        let pieces: Result<Vec<_>> = answer.chunks(chunk_size).map(|chunk| stream.take(chunk)).collect();
        let bytes = pieces?.concat();
        stream.verify().map(|()| bytes)
    }

    #[test]
    fn only_a_whole_snapshot_passes_however_it_is_chunked() {
        let hash = Digest::of("the database").0;
        let whole = answer(&[b"the data", b"base", &hash]);
        for chunk_size in [1, 7, 4096] {
            assert_eq!(read(&whole, chunk_size).unwrap(), [b"the database", &hash[..]].concat());
        }
        assert!((0..whole.len()).all(|length| read(&whole[..length], 7).is_err()));
        assert!(read(&answer(&[b"the data", b"vase", &hash]), 7).is_err());
        let refusal = read(br#"{"error":{"message":"no leader"}}"#, 7).unwrap_err();
        assert!(refusal.to_string().contains("no leader"));
    }
}
