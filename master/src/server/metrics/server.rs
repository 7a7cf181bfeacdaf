//! `GET /metrics`, wherever the adopted config says, and nowhere by default.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use hyper::{Response, StatusCode, header::CONTENT_TYPE, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};

use crate::Master;

const TICK: Duration = Duration::from_secs(1);
/// Scrapers need no credentials, so none may hold much or stay long.
const AT_ONCE: usize = 8;
const LONGEST: Duration = Duration::from_secs(10);
const REQUEST_BYTES: usize = 16 << 10;

/// Never returns. An address that cannot be had stops nothing else, and is tried again.
pub async fn serve(master: Arc<Master>) {
    let wanted = || master.ledger.read().config.metrics;
    let mut complained_of = None;
    loop {
        if let Some(address) = wanted() {
            match TcpListener::bind(address).await {
                Ok(listener) => answer_while(&master, listener, || wanted() == Some(address)).await,
                Err(error) if complained_of.replace(address) != Some::<SocketAddr>(address) => {
                    tracing::error!("cannot serve metrics on {address}: {error}: change metrics.listen");
                }
                Err(_) => {}
            }
        }
        tokio::time::sleep(TICK).await;
    }
}

async fn answer_while(master: &Arc<Master>, listener: TcpListener, is_wanted: impl Fn() -> bool) {
    let room = Arc::new(Semaphore::new(AT_ONCE));
    while is_wanted() {
        let Ok(accepted) = timeout(TICK, listener.accept()).await else { continue };
        let Ok((stream, _)) = accepted else { return };
        let Ok(place) = room.clone().try_acquire_owned() else { continue };
        let master = master.clone();
        let service = service_fn(move |request: hyper::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(respond(&master, request.uri().path())))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { drop((timeout(LONGEST, connection).await, place)) });
    }
}

fn respond(master: &Master, path: &str) -> Response<String> {
    let (status, body) = match (path == "/metrics").then(|| super::render(master)) {
        Some(Ok(page)) => (StatusCode::OK, page),
        Some(Err(error)) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        None => (StatusCode::NOT_FOUND, "saltern serves /metrics\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let kind = hyper::header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, kind);
    response
}
