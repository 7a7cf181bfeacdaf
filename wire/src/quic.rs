//! QUIC endpoints with mutual TLS.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use quinn::{
    Connection, Endpoint, RecvStream, TransportConfig, VarInt,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};
use rustls::{
    CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        CryptoProvider,
        aws_lc_rs::{
            default_provider,
            kx_group::{X25519, X25519MLKEM768},
        },
        verify_tls13_signature,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
    version::TLS13,
};
use saltern_model::Digest;
use serde::{Serialize, de::DeserializeOwned};
use socket2::{Domain, Socket, Type};
use tokio::task::JoinSet;

use crate::{
    Error,
    certificate::Certificate,
    frame, protocol,
    undated::{Undated, time_of_issue},
};

/// The name in the master's certificate. Addresses say nothing about who is the master.
pub const MASTER_NAME: &str = "saltern-master";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT_MS: u32 = 15_000;
const KEEP_ALIVE: Duration = Duration::from_secs(3);
const EACH_AGENT: Duration = Duration::from_micros(1400);
/// Under half the idle timeout.
const LONGEST_ROUND: Duration = Duration::from_secs(7);
/// Asked of the kernel, which may give less. Bundles arrive faster than a busy node reads them.
const SOCKET_BUFFER: usize = 4 << 20;

/// A certificate chain and its key, in PEM.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    pub chain: &'a str,
    pub key: &'a str,
}

impl Credentials<'_> {
    fn parse(self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
        let chain =
            CertificateDer::pem_slice_iter(self.chain.as_bytes()).collect::<Result<_, _>>().map_err(tls)?;
        Ok((chain, PrivateKeyDer::from_pem_slice(self.key.as_bytes()).map_err(tls)?))
    }
}

/// Listens on both families. Peers without a certificate get in too, to ask for enrollment, and so do
/// those whose certificate is out of date, to renew it: the caller must look at [`peer_certificate`].
pub fn listen(
    address: SocketAddr,
    ca: &str,
    credentials: Credentials,
    reset_key: &[u8],
    agents: usize,
) -> Result<Endpoint, Error> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.as_bytes()).map_err(tls)?).map_err(tls)?;
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).allow_unauthenticated();
    let (chain, key) = credentials.parse()?;
    let mut crypto = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(tls)?
        .with_client_cert_verifier(Arc::new(Undated(verifier.build().map_err(tls)?)))
        .with_single_cert(chain, key)
        .map_err(tls)?;
    crypto.alpn_protocols = vec![protocol::ALPN.into()];
    crypto.send_tls13_tickets = 0;
    let mut config =
        quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(crypto).map_err(tls)?));
    // A stranger's allowance. The master raises it for a node that it knows.
    let mut transport = transport(agents);
    transport.max_concurrent_bidi_streams(VarInt::from_u32(1)).receive_window(VarInt::from_u32(256 << 10));
    // Of a peer that waits for its handshake, no more is kept than a greeting takes.
    config.transport_config(transport.into()).incoming_buffer_size(16 << 10);

    // With a key that outlives the process, a restarted master can reset old connections at once.
    let reset_key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, reset_key);
    let mut settings = quinn::EndpointConfig::new(Arc::new(reset_key));
    settings.cid_generator(|| Box::new(quinn_proto::RandomConnectionIdGenerator::new(8)));
    // quinn reads the clock once for a batch of packets, so any interval would leave all but one of them
    // unanswered, and those agents waiting for a timeout. Each reset is smaller than what it answers.
    settings.min_reset_interval(Duration::ZERO);
    let without_ipv6 = |error: io::Error| match error.kind() {
        io::ErrorKind::AddrInUse => Err(error),
        _ if address.ip().is_unspecified() => bind((Ipv4Addr::UNSPECIFIED, address.port()).into()),
        _ => Err(error),
    };
    bind(address)
        .or_else(without_ipv6)
        .and_then(|socket| Endpoint::new(settings, Some(config), socket, Arc::new(quinn::TokioRuntime)))
        .map_err(|cause| Error::Bind { port: address.port(), cause })
}

/// Tries all of `masters` at once, and keeps the first that proves to be under the CA `pin`.
pub async fn connect(
    masters: &[SocketAddr],
    pin: Digest,
    identity: Option<Credentials<'_>>,
) -> Result<Connection, Error> {
    connect_among(0, masters, pin, identity).await
}

/// How long a master takes to hear from this many agents in turn, or to let them all in.
pub fn round(agents: usize) -> Duration {
    EACH_AGENT.saturating_mul(agents.try_into().unwrap_or(u32::MAX)).min(LONGEST_ROUND)
}

/// As [`connect`], for one of so many agents. In a large fleet each speaks up less often, so that after a
/// crash they also find out one after another.
pub async fn connect_among(
    agents: usize,
    masters: &[SocketAddr],
    pin: Digest,
    identity: Option<Credentials<'_>>,
) -> Result<Connection, Error> {
    let verifier = Arc::new(PinnedCa { pin, provider: provider(), mismatched: AtomicBool::new(false) });
    let builder = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(tls)?
        .dangerous()
        .with_custom_certificate_verifier(verifier.clone());
    let mut crypto = match identity.map(Credentials::parse).transpose()? {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(tls)?,
        None => builder.with_no_client_auth(),
    };
    crypto.alpn_protocols = vec![protocol::ALPN.into()];
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(crypto).map_err(tls)?));
    let mut transport = transport(agents);
    transport.keep_alive_interval(Some(KEEP_ALIVE.max(round(agents))));
    if agents > 0 {
        // A worker sends too little to earn back the probes.
        transport.mtu_discovery_config(None);
    }
    config.transport_config(transport.into());

    let mut attempts = JoinSet::new();
    for &master in masters {
        attempts.spawn(tokio::time::timeout(CONNECT_TIMEOUT, dial(master, config.clone())));
    }
    let addresses = masters.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(" or ");
    let mut failure = Error::Silent(addresses.clone());
    while let Some(attempt) = attempts.join_next().await {
        match attempt {
            Ok(Ok(Some(Ok(connection)))) => return Ok(connection),
            Ok(Ok(Some(Err(quinn::ConnectionError::ConnectionClosed(close)))))
                if close.error_code == quinn::TransportErrorCode::CONNECTION_REFUSED =>
            {
                failure =
                    Error::Lost("the master is stopping, or has too many callers at once: try again".into());
            }
            Ok(Ok(Some(Err(error)))) => failure = Error::lost(error),
            _ => {}
        }
    }
    Err(if verifier.mismatched.load(Ordering::Relaxed) { Error::WrongMaster(addresses) } else { failure })
}

/// `None` if this host lacks the address's family.
async fn dial(
    master: SocketAddr,
    config: quinn::ClientConfig,
) -> Option<Result<Connection, quinn::ConnectionError>> {
    let any = if master.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = bind(SocketAddr::new(any, 0)).ok()?;
    let endpoint =
        Endpoint::new(quinn::EndpointConfig::default(), None, socket, Arc::new(quinn::TokioRuntime)).ok()?;
    Some(endpoint.connect_with(config, master, MASTER_NAME).ok()?.await)
}

/// Sends a request on a stream of its own, and returns the stream that the answers come on.
pub async fn open(connection: &Connection, request: &impl Serialize) -> Result<RecvStream, Error> {
    let frame = frame::encode(request)?;
    let (mut send, receive) = connection.open_bi().await.map_err(Error::lost)?;
    send.write_chunk(frame.into()).await.map_err(Error::lost)?;
    Ok(receive)
}

pub async fn ask<T: DeserializeOwned>(connection: &Connection, request: &impl Serialize) -> Result<T, Error> {
    frame::read_reply(&mut open(connection, request).await?).await
}

/// The certificate that the peer proved to hold, if it showed one.
pub fn peer_certificate(connection: &Connection) -> Option<Certificate> {
    let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?;
    Certificate::from_der(chain.first()?)
}

fn transport(agents: usize) -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .max_concurrent_uni_streams(VarInt::from_u32(0))
        .datagram_receive_buffer_size(None)
        .congestion_controller_factory(Arc::new(crate::congestion::Factory))
        // A fleet that returns together waits in the master's socket, and repeats would only lengthen the wait.
        .initial_rtt(Duration::from_millis(50).max(round(agents) / 20));
    transport
}

fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_recv_buffer_size(SOCKET_BUFFER)?;
    // Only root may pass net.core.rmem_max, which on most hosts is some 200 KiB.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::RcvBufForce, &SOCKET_BUFFER);
    socket.set_send_buffer_size(SOCKET_BUFFER)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

fn provider() -> Arc<CryptoProvider> {
    // A client makes a key for its first classical group too, and this one comes free with the hybrid.
    Arc::new(CryptoProvider { kx_groups: vec![X25519MLKEM768, X25519], ..default_provider() })
}

fn tls(error: impl std::fmt::Display) -> Error {
    Error::Tls(error.to_string())
}

/// Trusts the CA in the server's chain whose fingerprint is the pinned one.
#[derive(Debug)]
struct PinnedCa {
    pin: Digest,
    provider: Arc<CryptoProvider>,
    mismatched: AtomicBool,
}

impl ServerCertVerifier for PinnedCa {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(ca) = chain.iter().find(|ca| Digest::of(ca) == self.pin) else {
            self.mismatched.store(true, Ordering::Relaxed);
            return Err(CertificateError::UnknownIssuer.into());
        };
        let mut roots = RootCertStore::empty();
        roots.add(ca.clone())?;
        // The master's key lives only in its process, so dates add nothing. Judging as of the day of
        // issue lets a node with a wrong clock connect, and be told about the clock.
        let then = time_of_issue(leaf)?;
        let leaf = ParsedCertificate::try_from(leaf)?;
        let algorithms = self.provider.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], then, algorithms)?;
        verify_server_name(&leaf, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
