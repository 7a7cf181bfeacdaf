//! For tests: an API server on loopback whose answers come from a closure, and a store in memory.

use std::{collections::BTreeMap, sync::Mutex};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::{Kube, servers};
use crate::{
    error::Result,
    store::{Store, Write},
};

pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    pub body: Value,
}

/// A status and a body, in which a string stands for plain text. `None` leaves the request unanswered.
pub type Answer = Option<(u16, Value)>;

pub async fn serve(answer: impl FnMut(Request) -> Answer + Send + 'static) -> Kube {
    Kube::new(servers::client(servers::config(Vec::new()), &listen(answer).await).unwrap())
}

/// Returns the server's URL.
pub async fn listen(mut answer: impl FnMut(Request) -> Answer + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut unanswered = Vec::new();
        loop {
            let (mut caller, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while caller.read_line(&mut head).await.unwrap() > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            caller.read_exact(&mut body).await.unwrap();
            let [method, target, ..] = head.split(' ').collect::<Vec<_>>()[..] else { continue };
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let request = Request { method: method.into(), path: path.into(), query: query.into(), body };
            let Some((status, body)) = answer(request) else {
                unanswered.push(caller);
                continue;
            };
            let body = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
            let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}", body.len());
            let _ = caller.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await;
        }
    });
    url
}

/// A store that counts its commits.
#[derive(Default)]
pub struct Memory(Mutex<(BTreeMap<String, Vec<u8>>, usize)>);

impl Memory {
    pub fn commits(&self) -> usize {
        self.0.lock().unwrap().1
    }
}

impl Store for Memory {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().unwrap().0.get(key).cloned())
    }

    fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        Ok(self.0.lock().unwrap().0.clone().into_iter().filter(|(key, _)| key.starts_with(prefix)).collect())
    }

    fn commit(&self, writes: &[Write]) -> Result<()> {
        let (documents, commits) = &mut *self.0.lock().unwrap();
        for Write { key, value } in writes.iter().cloned() {
            documents.remove(&key);
            documents.extend(value.map(|value| (key, value)));
        }
        *commits += 1;
        Ok(())
    }
}
