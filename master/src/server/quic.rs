//! The QUIC server: it lets peers in, and tells nodes and operators from strangers.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use quinn::{Connection, Endpoint, Incoming, SendStream};
use saltern_api::Message;
use saltern_model::{
    Digest,
    action::cluster::{Issuer, Profile},
};
use saltern_wire::{
    frame,
    protocol::{Admission, Refusal, Request},
    quic::{self, Credentials, MASTER_NAME},
};
use serde::Serialize;
use tokio::time::timeout;

use super::{
    calls,
    handshakes::{HandshakeLimiter, Ticket},
    knock::knock,
    node::Caller,
    operator,
};
use crate::{
    Error, Master,
    error::Result,
    keys::{self, Keys},
    pki::tokens,
};

/// For the handshake and, from a stranger, the one request.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);

pub fn listen(address: SocketAddr, keys: &Keys, agents: usize) -> Result<Endpoint> {
    let profile =
        Profile::server(MASTER_NAME, Issuer::Enrollment, MASTER_NAME, vec![MASTER_NAME.into()], vec![]);
    let leaf = keys.issue(&profile, keys::CA_LIFETIME)?;
    let ca = &keys.enrollment.certificate;
    let credentials = Credentials { chain: &format!("{}{ca}", leaf.certificate), key: leaf.key.expose() };
    let reset_key = Digest::of(format!("stateless reset {}", keys.enrollment.key.expose()));
    Ok(quic::listen(address, ca, credentials, &reset_key.0, agents)?)
}

pub async fn serve(master: Arc<Master>, endpoint: &Endpoint) {
    let limiter = HandshakeLimiter::new(
        master.ledger.read().inventory.nodes.values().flat_map(|it| &it.addresses).copied(),
    );
    let limiter = Arc::new(limiter);
    while let Some(incoming) = endpoint.accept().await {
        if !incoming.remote_address_validated() {
            // Nothing is kept for a peer until it has shown that it can receive.
            let _ = incoming.retry();
        } else if let Some(ticket) = limiter.enqueue(incoming.remote_address().ip()) {
            tokio::spawn(admit(master.clone(), limiter.clone(), ticket, incoming));
        } else {
            incoming.refuse();
        }
    }
}

/// What a peer turned out to be.
enum Peer {
    Node(Caller),
    Operator(Box<operator::Caller>),
    TokenHolder,
}

async fn admit(master: Arc<Master>, limiter: Arc<HandshakeLimiter>, mut ticket: Ticket, incoming: Incoming) {
    if !ticket.wait().await {
        return incoming.refuse();
    }
    // Boxed, so that a node's task does not carry the handshake for as long as it is connected.
    let caller = match timeout(STRANGER_TIMEOUT, Box::pin(greet(&master, incoming))).await {
        Ok(Some(Peer::Node(caller))) => caller,
        Ok(Some(Peer::Operator(operator))) => {
            drop(ticket);
            return Box::pin(operator.serve()).await;
        }
        Ok(Some(Peer::TokenHolder)) => return,
        Ok(None) | Err(_) => return limiter.penalize(ticket).await,
    };
    let registration = master.agents.connections.register(&caller.name, &caller.connection);
    if !caller.is_master() {
        registration.make_room(master.agents.get(&caller.name).map(|agent| agent.connection.stable_id()));
    }
    registration.pace().await;
    limiter.remember(ticket);
    caller.serve(registration).await;
}

/// Whoever is neither a node nor an operator gets one request, and only to enroll or to log in.
async fn greet(master: &Arc<Master>, incoming: Incoming) -> Option<Peer> {
    let connection = incoming.await.ok()?;
    if let Some(caller) = Caller::identify(master, &connection) {
        return Some(Peer::Node(caller));
    }
    let unknown = match operator::Caller::identify(master, &connection) {
        Some(Ok(operator)) => return Some(Peer::Operator(operator.into())),
        unknown => unknown.and_then(Result::err),
    };
    let (mut send, mut receive) = connection.accept_bi().await.ok()?;
    let (body, from) =
        (frame::read_body(&mut receive, frame::STRANGER_LIMIT).await, connection.remote_address());
    let welcome = match (unknown, body.as_deref().map(frame::decode)) {
        (Some(error), _) => Err(error),
        (None, Ok(Ok(Message::Login(login)))) => {
            calls::log_in(master, &login, &from.ip().to_canonical().to_string())
        }
        (None, Ok(Ok(_))) => {
            Err(Error::Failed("this is no operator's certificate: run `saltern login`".into()))
        }
        (None, _) => {
            let (answer, has_token) =
                enroll(master, &connection, body.and_then(|body| frame::decode(&body))).await;
            answer_stranger(&connection, &mut send, answer).await?;
            return has_token.then_some(Peer::TokenHolder);
        }
    };
    let has_token = welcome.is_ok();
    answer_stranger(&connection, &mut send, welcome).await?;
    has_token.then_some(Peer::TokenHolder)
}

/// Also says whether it has a token that works.
async fn enroll(
    master: &Master,
    connection: &Connection,
    request: std::result::Result<Request, saltern_wire::Error>,
) -> (Result<Admission>, bool) {
    let mut has_token = false;
    let answer = match request {
        Ok(Request::Enroll(application)) => {
            has_token =
                application.proof.as_ref().is_some_and(|proof| tokens::check(&master.ledger, proof).is_ok());
            let mut answer = master.enrollment().apply(&application, connection.remote_address());
            if let Ok(Admission::Possible { expectation, knocked, .. }) = &mut answer
                && !application.listening.is_empty()
            {
                *knocked =
                    knock(expectation, &application.listening, connection.remote_address().ip(), has_token)
                        .await;
            }
            answer
        }
        Ok(_) => Err(Error::NotEnrolled),
        Err(error) => Err(error.into()),
    };
    (answer, has_token)
}

async fn answer_stranger(
    connection: &Connection,
    send: &mut SendStream,
    answer: Result<impl Serialize>,
) -> Option<()> {
    if let Err(error) = &answer {
        tracing::info!(from = %connection.remote_address(), "refused: {error}");
    }
    frame::write(send, &answer.map_err(Refusal::from)).await.ok()?;
    // Closing first could drop the answer.
    connection.closed().await;
    Some(())
}
