//! A frame is four bytes of big-endian length and that much JSON.

use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Error, protocol::Reply};

/// The most that a peer may send before it has proved who it is.
pub const STRANGER_LIMIT: usize = 128 << 10;
/// The most that a node may ask in one request, unless it is a master.
pub const REQUEST_LIMIT: usize = 512 << 10;
/// The most that anyone may send: a plan or a report.
pub const LIMIT: usize = 64 << 20;

pub async fn write<T: Serialize>(stream: &mut (impl AsyncWrite + Unpin), message: &T) -> Result<(), Error> {
    stream.write_all(&encode(message)?).await.map_err(Error::lost)
}

pub fn encode<T: Serialize>(message: &T) -> Result<Vec<u8>, Error> {
    let mut frame = vec![0; 4];
    serde_json::to_writer(&mut frame, message).map_err(Error::lost)?;
    with_length(frame)
}

/// The frame of JSON that is in these parts.
pub fn join(parts: &[&[u8]]) -> Result<Vec<u8>, Error> {
    with_length([&[&[0; 4][..]], parts].concat().concat())
}

fn with_length(mut frame: Vec<u8>) -> Result<Vec<u8>, Error> {
    let size = frame.len() - 4;
    let length =
        u32::try_from(size).ok().filter(|_| size <= LIMIT).ok_or(Error::TooLarge { size, limit: LIMIT })?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

pub async fn read<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<T, Error> {
    decode(&read_body(stream, limit).await?)
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| Error::Malformed(error.column()))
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
    Ok(read::<Reply<T>>(stream, LIMIT).await??)
}

/// The memory that all of a node's answers to one order may take, once they are parsed.
pub struct Allowance {
    limit: usize,
    spent: usize,
}

impl Allowance {
    pub fn for_an_answer() -> Self {
        Self { limit: 8 << 20, spent: 0 }
    }

    /// Room for the progress and the report of the largest plan.
    pub fn for_a_run() -> Self {
        Self { limit: 3 * LIMIT, spent: 0 }
    }

    /// As [`read_reply`].
    pub async fn next<T: DeserializeOwned>(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Result<T, Error> {
        let body = read_body(stream, self.limit.min(LIMIT)).await?;
        self.spent += parsed_size(&body);
        if self.spent > self.limit {
            return Err(Error::TooMuch(self.limit >> 20));
        }
        Ok(decode::<Reply<T>>(&body)??)
    }
}

/// Roughly. A value that is written in two bytes takes thirty times as many in memory.
fn parsed_size(json: &[u8]) -> usize {
    const VALUE: usize = 64;
    let (mut size, mut in_text, mut escaped) = (json.len(), false, false);
    for byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_text = !in_text,
            b',' if !in_text => size += VALUE,
            b'[' | b'{' if !in_text => size += 5 * VALUE,
            _ => {}
        }
    }
    size
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::Value;

    use super::*;
    use crate::protocol::{Mode, Order, Request};

    fn framed(body: &[u8]) -> Vec<u8> {
        [&u32::try_from(body.len()).unwrap().to_be_bytes(), body].concat()
    }

    #[test]
    fn a_run_of_an_encoded_plan_is_the_order_that_the_plan_itself_gives() {
        let state = saltern_model::State::implied("test", "nop", "a \"quoted\" }");
        let (plan, mode) = (saltern_model::Plan { states: vec![state], ..Default::default() }, Mode::Once);
        let joined = Order::frame_run(&serde_json::to_vec(&plan).unwrap(), mode, 7, true).unwrap();
        assert_eq!(joined, encode(&Order::Run { plan, mode, peers: 7, defers_crash_check: true }).unwrap());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_frame_is_read_to_its_end_and_no_further(body: Vec<u8>, rest: Vec<u8>, limit in 0..120usize) {
            let bytes = [framed(&body), rest.clone()].concat();
            let mut stream = &bytes[..];
            match read_body(&mut stream, limit).now_or_never().unwrap() {
                Ok(read) => prop_assert!(read == body && stream == rest && body.len() <= limit),
                Err(_) => prop_assert!(body.len() > limit),
            }
        }

        #[test]
        fn what_is_not_understood_is_not_quoted(
            kind in "enroll|hello|sign|blob|tell|run|keep|command",
            value in r#"(\{"(facts|plan|proof|packed|mode)":|\[|[0-9]{1,25},){0,4}"hunter2"[\]}]{0,4}"#,
        ) {
            let body = format!(r#"{{"{kind}":{value}}}"#).into_bytes();
            let errors = format!("{:?} {:?}", decode::<Request>(&body).err(), Order::decode(&body).err());
            prop_assert!(!errors.contains("hunter2"));
        }
    }

    #[tokio::test]
    async fn answers_are_weighed_by_their_values_and_together() {
        let answer = |value: String| framed(format!(r#"{{"Ok":{value}}}"#).as_bytes());
        let values = "0,".repeat(200_000);
        let dense = Allowance::for_an_answer().next::<Value>(&mut &answer(format!("[{values}0]"))[..]).await;
        assert!(matches!(dense, Err(Error::TooMuch(8))));

        let (text, mut allowance) =
            (answer(format!(r#""\"{}""#, values.repeat(12))), Allowance::for_an_answer());
        assert!(allowance.next::<String>(&mut &text[..]).await.is_ok());
        assert!(allowance.next::<String>(&mut &text[..]).await.is_err());
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(matches!(decode::<Value>(&[b'['; 100_000]), Err(Error::Malformed(128))));
    }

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
