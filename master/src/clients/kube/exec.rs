//! What `kubectl logs` and `kubectl exec` ask of an API server, and through it of a kubelet.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::StatusCode;
use hyper_util::rt::TokioIo;
use saltern_wire::https::cause;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Kube, exchange, explain};
use crate::error::{Context, Error, Result, fail};

const NO_ANSWER: &str = "no answer";
/// The first byte of each message names its channel.
const STDOUT: u8 = 1;
const STATUS: u8 = 3;
/// A kubelet could send without end.
const LIMIT: u64 = 64 * 1024;

/// The beginning of the log of the pod at `path`.
pub(super) async fn logs(kube: &Kube, path: &str, timeout: Duration) -> Result<String> {
    let request = hyper::Request::get(format!("{path}/log?limitBytes={LIMIT}")).body(Vec::new());
    match exchange(&kube.client, request.context("write a request to the API")?, timeout).await {
        Some(answer) => answer.map_err(explain),
        None => fail!("{NO_ANSWER}"),
    }
}

/// Runs a command, whose words need no escaping in a URL, and gives its output.
pub(super) async fn run(
    kube: &Kube,
    path: &str,
    container: &str,
    command: &[&str],
    timeout: Duration,
) -> Result<String> {
    let command: String = command.iter().map(|word| format!("&command={word}")).collect();
    let request = hyper::Request::get(format!("{path}/exec?stdout=true&container={container}{command}"))
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", BASE64_STANDARD.encode(saltern_wire::random::<16>()))
        .header("sec-websocket-protocol", "v5.channel.k8s.io, v4.channel.k8s.io")
        .body(kube::client::Body::empty())
        .context("write a request to the API")?;
    let running = async {
        let response = kube.client.send(request).await.map_err(explain)?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let status = response.status().as_u16();
            let body = response.into_body().collect_bytes().await.map_err(explain)?;
            let said = serde_json::from_slice::<Value>(&body).unwrap_or_default();
            let message =
                said["message"].as_str().map_or_else(|| String::from_utf8_lossy(&body).into(), str::to_owned);
            return Err(Error::Api { status, message });
        }
        let stream = hyper::upgrade::on(response).await.map_err(|error| Error::Failed(cause(&error)))?;
        output(TokioIo::new(stream).take(LIMIT)).await
    };
    tokio::time::timeout(timeout, running).await.unwrap_or_else(|_| Err(Error::Failed(NO_ANSWER.into())))
}

async fn output(mut stream: impl AsyncRead + Unpin) -> Result<String> {
    let mut output = Vec::new();
    loop {
        match message(&mut stream).await.context("read the command's output")?.split_first() {
            Some((&STDOUT, data)) => output.extend(data),
            Some((&STATUS, data)) if !data.is_empty() => {
                let status = serde_json::from_slice::<Value>(data).unwrap_or_default();
                if status["status"] != "Success" {
                    fail!("{}", status["message"].as_str().unwrap_or("the command failed"));
                }
                return Ok(String::from_utf8_lossy(&output).into());
            }
            _ => {}
        }
    }
}

/// A WebSocket message from a server, which masks none. A control frame counts as an empty one.
async fn message(stream: &mut (impl AsyncRead + Unpin)) -> std::io::Result<Vec<u8>> {
    const FINAL: u8 = 0x80;
    const CONTROL: u8 = 0x08;
    let mut message = Vec::new();
    loop {
        let kind = stream.read_u8().await?;
        let length = match stream.read_u8().await? {
            126 => stream.read_u16().await?.into(),
            127 => stream.read_u64().await?,
            length => length.into(),
        };
        (&mut *stream).take(length).read_to_end(&mut message).await?;
        if kind & FINAL != 0 {
            return Ok(if kind & CONTROL == 0 { message } else { Vec::new() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(messages: &[(u8, &str)]) -> Vec<u8> {
        let frame = |(channel, text): &(u8, &str)| {
            let length = u16::try_from(text.len() + 1).unwrap().to_be_bytes();
            [&[0x82, 126], &length, &[*channel][..], text.as_bytes()].concat()
        };
        messages.iter().flat_map(frame).collect()
    }

    #[tokio::test]
    async fn a_command_has_worked_only_if_its_status_says_so() {
        let worked =
            frames(&[(STATUS, ""), (STDOUT, "a"), (STDOUT, "b"), (STATUS, r#"{"status":"Success"}"#)]);
        assert_eq!(output(&worked[..]).await.unwrap(), "ab");
        assert!(output(&worked[..worked.len() - 25]).await.is_err());
        let failed = frames(&[(STATUS, r#"{"status":"Failure","message":"no runc"}"#)]);
        assert_eq!(output(&failed[..]).await.unwrap_err().to_string(), "no runc");
    }
}
