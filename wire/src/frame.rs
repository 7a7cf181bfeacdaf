//! A frame is four bytes of big-endian length and that much JSON.

use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::Error;

/// The most that a peer may send before it has proved who it is.
pub const STRANGER_LIMIT: usize = 128 << 10;
/// The most that anyone may send: a plan or a report.
pub const LIMIT: usize = 64 << 20;

pub async fn write<T: Serialize>(stream: &mut (impl AsyncWrite + Unpin), message: &T) -> Result<(), Error> {
    let mut frame = vec![0; 4];
    serde_json::to_writer(&mut frame, message).map_err(Error::lost)?;
    let size = frame.len() - 4;
    let length =
        u32::try_from(size).ok().filter(|_| size <= LIMIT).ok_or(Error::TooLarge { size, limit: LIMIT })?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    stream.write_all(&frame).await.map_err(Error::lost)
}

pub async fn read<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<T, Error> {
    serde_json::from_slice(&read_body(stream, limit).await?).map_err(|error| Error::Malformed(error.column()))
}

pub async fn read_body(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> Result<Vec<u8>, Error> {
    let size = stream.read_u32().await.map_err(Error::lost)? as usize;
    if size > limit {
        return Err(Error::TooLarge { size, limit });
    }
    // Memory is taken as bytes arrive, not on the sender's word.
    let mut body = Vec::new();
    stream.take(size as u64).read_to_end(&mut body).await.map_err(Error::lost)?;
    if body.len() < size {
        return Err(Error::Lost("it ended in the middle of a message".into()));
    }
    Ok(body)
}

/// Reads one answer, which may be a refusal.
pub async fn read_reply<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> Result<T, Error> {
    Ok(read::<crate::protocol::Reply<T>>(stream, LIMIT).await??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_frame_over_the_limit_is_refused_before_its_body_is_read() {
        let result = read::<String>(&mut &u32::MAX.to_be_bytes()[..], STRANGER_LIMIT).await;
        assert!(matches!(result, Err(Error::TooLarge { .. })));
    }

    #[tokio::test]
    async fn frames_read_back_and_a_cut_one_is_an_error() {
        let mut bytes = Vec::new();
        write(&mut bytes, &"hello").await.unwrap();
        assert_eq!(read::<String>(&mut &bytes[..], LIMIT).await.unwrap(), "hello");
        assert!(matches!(read::<String>(&mut &bytes[..6], LIMIT).await, Err(Error::Lost(_))));
    }
}
