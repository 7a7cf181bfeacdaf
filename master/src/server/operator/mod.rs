//! Serving an operator who is on another machine.

mod read_only;
mod staging;

use std::sync::Arc;

use quinn::{Connection, RecvStream, SendStream, VarInt};
use saltern_api::{Call, Message, Request};
use saltern_wire::{certificate::Certificate, frame, now, protocol::Reply, quic};
use serde_json::Value;

use self::staging::Staging;
use super::calls;
use crate::{
    Master,
    error::{Result, fail, refuse},
    pki::operators,
    reply,
};

/// A connection that has proved to be an operator's.
pub struct Caller {
    master: Arc<Master>,
    connection: Connection,
    certificate: Certificate,
    /// Whether that was valid when it connected.
    in_date: bool,
    staging: Staging,
}

impl Caller {
    /// `None` for a peer that does not claim to be an operator, and an error for one that is none.
    pub fn identify(master: &Arc<Master>, connection: &Connection) -> Option<Result<Self>> {
        let certificate = quic::peer_certificate(connection).filter(|it| operators::claimed(it).is_some())?;
        Some(operators::identify(&master.ledger, &certificate, now()).map(|_| Self {
            master: master.clone(),
            connection: connection.clone(),
            in_date: certificate.is_valid(now()),
            certificate,
            staging: Staging::new(&master.settings.state_dir),
        }))
    }

    pub async fn serve(self) {
        let Some(name) = operators::claimed(&self.certificate) else { return };
        let registration = self.master.operators.register(&name, &self.connection);
        self.connection.set_max_concurrent_bi_streams(VarInt::from_u32(8));
        self.connection.set_receive_window(VarInt::from_u32(8 << 20));
        let caller = Arc::new(self);
        while let Ok((mut send, mut receive)) = caller.connection.accept_bi().await {
            registration.pace().await;
            let caller = caller.clone();
            tokio::spawn(async move {
                if let Err(error) = caller.answer(&mut receive, &mut send).await {
                    let _ = frame::write(&mut send, &Reply::<()>::Err(error.into())).await;
                }
            });
        }
    }

    async fn answer(&self, receive: &mut RecvStream, send: &mut SendStream) -> Result<()> {
        let (master, message) = (&self.master, understand(&frame::read_body(receive, frame::LIMIT).await?)?);
        // Asked each time, so that a removal also shuts out a connection that was being opened.
        let operator = operators::identify(&master.ledger, &self.certificate, now())?;
        let user = operator.name.to_string();
        match message {
            Message::Greet => {
                let certificate = operators::renew(&master.ledger, &self.certificate, now())?;
                reply(send, calls::welcome(master, operator, certificate)).await
            }
            _ if !self.in_date => {
                fail!("this certificate is out of date: saltern renews it when it connects")
            }
            Message::Login(_) => fail!("this connection is {user}'s already"),
            Message::Call(request) if operator.is_read_only => {
                read_only::answer(master, user, *request, send).await
            }
            _ if operator.is_read_only => {
                Err(read_only::refusal(&user, "send files to the master, or fetch any"))
            }
            Message::Call(request) => self.call(user, *request, send).await,
            Message::Upload { name, size } => self.staging.receive(&name, size, receive, send).await,
            Message::Reserve { name } => reply(send, self.staging.reserve(&name)?).await,
            Message::Download(path) => self.staging.send(&path, send).await,
        }
    }

    async fn call(&self, user: String, mut request: Request, send: &mut SendStream) -> Result<()> {
        request.inputs().into_iter().try_for_each(|path| self.staging.check(path))?;
        match &request {
            Request::Found { .. } => refuse!("bootstrap runs on the first node itself"),
            Request::Backup(backup) => self.staging.check(&backup.file)?,
            _ => {}
        }
        request.proposal().into_iter().for_each(|proposal| proposal.is_remote = true);
        let has_files = !request.inputs().is_empty() || matches!(request, Request::Backup(_));
        let Some(mut events) = calls::answer(&self.master, Call { user, request }, send).await? else {
            return Ok(());
        };
        let sent = calls::send_events(&self.master, &mut events, None, send).await;
        // The job goes on without the operator, and this task keeps its files for it.
        while has_files && events.next().await.is_some() {}
        sent
    }
}

/// A later release may send a field that this one does not have. To ignore one that is set would do
/// something other than what was asked.
fn understand(body: &[u8]) -> Result<Message> {
    let sent: Value = frame::decode(body)?;
    let message = serde::Deserialize::deserialize(&sent).ok();
    let unknown = match &message {
        Some(message) => serde_json::to_value(message).ok().and_then(|known| unknown_field(&sent, &known)),
        None => None,
    };
    match (message, unknown) {
        (Some(message), None) => Ok(message),
        (_, unknown) => refuse!(
            "the master runs saltern {}, which does not know {}: use that release here, or give the cluster yours \
             with `saltern upgrade --binary`",
            env!("CARGO_PKG_VERSION"),
            unknown.map_or_else(|| "this command".into(), |field| format!("the option `{field:.60}`"))
        ),
    }
}

fn unknown_field<'a>(sent: &'a Value, known: &Value) -> Option<&'a str> {
    let is_set = |value: &Value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        Value::String(text) => !text.is_empty(),
        _ => true,
    };
    sent.as_object()?.iter().find_map(|(name, value)| match known.get(name) {
        Some(known) => unknown_field(value, known),
        None => is_set(value).then_some(name.as_str()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_later_release_is_refused_only_for_what_it_uses() {
        let with = |more: Value| {
            let rollout =
                json!({"target": "*", "batch": null, "preview": false, "proposal": null, "later": more});
            understand(json!({"call": {"rollout": rollout}}).to_string().as_bytes())
        };
        for unset in [json!(null), json!(false), json!([])] {
            with(unset).unwrap();
        }
        assert!(with(json!(["x"])).unwrap_err().to_string().contains("does not know the option `later`"));
        assert!(understand(br#"{"call":"later"}"#).unwrap_err().to_string().contains("upgrade --binary"));
    }
}
