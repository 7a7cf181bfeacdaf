//! A host's side of `saltern up`: it carries out the orders of [`saltern_api::hosts`].

use std::{
    env,
    fmt::Display,
    io::{self, Write},
    path::PathBuf,
    pin::pin,
};

use futures::{Stream, StreamExt};
use saltern_agent::home::{Enrollment, Key};
use saltern_api::{
    Call,
    hosts::{self, Order, Restoring, Update},
};
use saltern_bundle::Bundle;
use saltern_wire::{frame, job::Event, protocol::Refusal};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::{
    Error, Host, Operator, Result, admin,
    bootstrap::{self, Bootstrap},
    config::Source,
    error::{Context, fail},
    join::{self, Join},
    preflight,
    restore::{self, Location, Replacement, Restore},
    s3,
};

/// Ends with its input, as a command does with its terminal. Running it again goes on from there.
pub async fn serve(host: &impl Host) -> Result<()> {
    host.require_root()?;
    let home = host.agent_home();
    send(&hosts::Host {
        version: env!("CARGO_PKG_VERSION").into(),
        facts: host.facts(),
        clock: saltern_wire::now(),
        enrolled: home.read::<Enrollment>()?.map(|it| (it.name, it.ca)),
        has_key: home.read::<Key>()?.is_some(),
        has_store: host.has_store(),
    });
    let mut input = BufReader::with_capacity(1 << 20, tokio::io::stdin());
    while let Ok(body) = frame::read_body(&mut input, frame::LIMIT).await {
        let done = match frame::decode(&body) {
            Ok(Order::Receive { size }) => receive(&mut input, size).await,
            Ok(order) => tokio::select! {
                done = carry_out(host, order) => done,
                _ = input.fill_buf() => break,
            },
            Err(error) => Err(error.into()),
        };
        let refusal =
            |error: Error| Refusal { usage: matches!(error, Error::Usage(_)), ..Refusal::new(error) };
        send(&Update::Done(done.map_err(refusal)));
    }
    Ok(())
}

async fn carry_out(host: &impl Host, order: Order) -> Result<Value> {
    Ok(match order {
        Order::FindBundle => {
            json!(Bundle::open(&saltern_bundle::usual()).ok().as_ref().map(Bundle::manifest))
        }
        Order::Check { expected, ssh, overrides } => {
            json!(preflight::findings(host, &overrides, &expected, ssh.as_deref(), Vec::new()))
        }
        Order::Bootstrap { name, proposal, overrides } => {
            let config = Some(Source { name: proposal.file, text: proposal.text });
            let asked = Bootstrap {
                config,
                trees: proposal.trees,
                bundle: proposal.bundle,
                name: Some(name),
                overrides,
            };
            json!(bootstrap::run(host, &Relay, asked).await?)
        }
        Order::Restore {
            name,
            backup: Restoring { source, identities, config, variables, preview },
            bundles,
            overrides,
        } => {
            let config = Source { name: "cluster.yaml".into(), text: config.expose().into() };
            let backup = match source.starts_with(s3::SCHEME) {
                true => {
                    Location::S3(s3::Object::locate(&source, Some(&config.parse(&Relay)?), variables)?.into())
                }
                false => Location::File(source.into()),
            };
            let (name, config) = (Some(name), Some(Replacement::IfMoved(config)));
            let asked = Restore { backup, identities, bundles, name, config, preview, overrides };
            json!(restore::run(host, &Relay, asked).await?)
        }
        Order::Join { name, masters, ca, proof, overrides } => {
            json!(join::run(host, &Relay, Join { masters, ca, proof, name: Some(name), overrides }).await?)
        }
        Order::Call(call) => pass_on(host, &call).await?,
        Order::Receive { .. } => fail!("a file comes only between other orders"),
    })
}

async fn pass_on(host: &impl Host, call: &Call) -> Result<Value> {
    let mut answers = admin::pass_on(host, call).await?;
    let first: Value = answers.receive().await.map_err(admin::explain)?;
    let Ok(mut event @ Event::Began { .. }) = Event::deserialize(&first) else { return Ok(first) };
    loop {
        let is_last = matches!(event, Event::Ended { .. });
        send(&Update::Event(event));
        if is_last {
            return Ok(Value::Null);
        }
        event = answers.receive().await.map_err(admin::explain)?;
    }
}

/// Into the working directory, which the shell that started this removes.
async fn receive(input: &mut (impl AsyncBufRead + Unpin), size: u64) -> Result<Value> {
    let mut bytes = input.take(size);
    let keep = async {
        let folder = env::current_dir()?;
        saltern_bundle::require_room(&folder, size)?;
        let (file, path): (_, PathBuf) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
        let mut file = tokio::fs::File::from_std(file);
        tokio::io::copy_buf(&mut bytes, &mut file).await?;
        file.flush().await.map(|()| path)
    };
    let kept: io::Result<_> = keep.await;
    // What is left of it must not be taken for an order.
    let _ = tokio::io::copy_buf(&mut bytes, &mut tokio::io::sink()).await;
    Ok(json!(kept.context("keep a file in /var/lib")?))
}

/// If the operator has gone, the end of the input says so.
fn send(message: &impl Serialize) {
    if let Ok(frame) = frame::encode(message) {
        let mut output = io::stdout().lock();
        let _ = output.write_all(&frame).and_then(|()| output.flush());
    }
}

/// The operator at the other end of SSH.
struct Relay;

impl Operator for Relay {
    async fn step<T>(&self, title: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        send(&Update::Step(title.into()));
        work.await
    }

    async fn follow(&self, events: impl Stream<Item = Result<Event>>) -> Result<bool> {
        let mut events = pin!(events);
        while let Some(event) = events.next().await {
            match event? {
                Event::Ended { succeeded } => return Ok(succeeded),
                event @ (Event::Step { .. } | Event::Note(_)) => send(&Update::Event(event)),
                _ => {}
            }
        }
        fail!("the job's events ended early")
    }

    fn say(&self, line: impl Display) {
        send(&Update::Line(line.to_string()));
    }

    fn remark(&self, line: impl Display) {
        send(&Update::Remark(line.to_string()));
    }

    fn confirm(&self, consequences: &[&str]) -> Result<()> {
        fail!("{}\nThis needs a terminal on the host", consequences.join("\n"))
    }
}
